# @package _global_
defaults:
  - _folder
  - override /encoder: tiny
  - override /model: semantic_segmenter
encoder:
  num_patches: 128
data:
  num_points: 2048
  batch_size: 8
  augmentation: scale
trainer:
  max_epochs: 40
  gradient_clip_val: 10
  check_val_every_n_epoch: 5
