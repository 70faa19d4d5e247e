# The synthetic scenes of `lsegment render`, as in chapter 3 of the thesis. docs/counting.md gives the commands.
detector:
  kind: maskrcnn
  model: shapes-detector
  min_score: 0.02
  nms_iou: 0.7
  max_candidates: 40
occlusion:
  method: detector
selector:
  name: dsa
  model: shapes-decoder
baseline:  # As tuned on the validation scenes.
  name: nms
  min_score: 0.84
  iou: 0.53
  per_class: false
generative:
  kinds: [decoder]
tune:
  objective: labels
detector_training:
  start: small
  occlusion: true
  masks: false
  smallest_anchor: 26
  short_side: 200
  long_side: 200
  epochs: 24
  patience: 24
  validation_share: 0.04
  batch_size: 8
  optimiser: adamw
  learning_rate: 0.002
  weight_decay: 0.02
  schedule: cosine
  precision: auto
  regions_per_image: 32
resources:
  batch_size: 8  # These networks are quick, so smaller tasks would be mostly overhead.
