# Street scenes, as in chapters 4 and 5 of the thesis. docs/thesis.md gives the commands, from training to tables.
detector:
  kind: maskrcnn
  model: models/kins-detector/maskrcnn.safetensors
  min_score: 0.1
occlusion:
  method: network
  model: Intel/dpt-hybrid-midas
selector:
  name: mpps
  model: models/kins-generative
  sigma: 0.05
  min_score: 0.1
  order: score
generative:
  size: thesis
  epochs: 200
  batch_size: 256
  learning_rate: 0.001
  flow_learning_rate: 0.00001
  sigma: 0.05
  augment: false
  min_side: 30
