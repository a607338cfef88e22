# @package _global_
# The first of the two runs that made the bundled model: see docs/model-card.md.
defaults:
  - override /data: assorted
  - override /encoder: invariant
  - override /recipe: tuned
encoder:
  mixes_poses: true
  detail_weight: 0.0
data:
  batch_size: 128
  up_axis: any
  augmentation: none
mask:
  high: 0.8
model:
  reconstruction_weight: 20.0
  field_weight: 100.0
  lr: 2.0e-3
  warmup_epochs: 0.3
trainer:
  max_epochs: 10
