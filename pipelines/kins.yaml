# Street scenes, as in chapters 4 and 5 of the thesis. docs/train-detector.md gives the commands.
detector:
  kind: maskrcnn
  model: models/kins-detector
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
detector_training:  # Section 4.7, which has no warm-up, clipping or mirroring.
  start: maskrcnn_resnet50_fpn
  epochs: 100
  patience: 5
  validation_share: 0.2
  batch_size: 1
  optimiser: sgd
  learning_rate: 0.005
  momentum: 0.9
  weight_decay: 0.0005
  warmup_steps: 0
  max_gradient_norm: null
  mirror: false
generative:
  size: thesis
  epochs: 200
  batch_size: 256
  learning_rate: 0.001
  flow_learning_rate: 0.00001
  sigma: 0.05
  augment: false
  min_side: 30
