# The street scenes of `lsegment render`, for MPPS, DSAM and posterior. docs/thesis.md gives the command.
detector:
  kind: maskrcnn
  model: models/street-detector
  min_score: 0.1
occlusion:
  method: files
selector:
  name: mpps
  model: models/street-generative
detector_training:
  start: small
  smallest_anchor: 18
  short_side: 96
  long_side: 320
  epochs: 16
  patience: 16
  validation_share: 0.04
  batch_size: 4
  optimiser: adamw
  learning_rate: 0.002
  weight_decay: 0.02
  schedule: cosine
  precision: auto
  regions_per_image: 32
generative:
  size: small
  epochs: 16
selector_training:
  patches: 400
resources:
  batch_size: 8  # These networks are quick, so smaller tasks would be mostly overhead.
