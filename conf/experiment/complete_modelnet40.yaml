# @package _global_
# PoinTr's protocol, in proportion to 1,024 points.
defaults:
  - override /model: completer
  - override /data: modelnet40
encoder:
  num_patches: 32
  drop_path: 0.0
data:
  batch_size: 32
  augmentation: none
trainer:
  max_epochs: 100
  gradient_clip_val: 1
