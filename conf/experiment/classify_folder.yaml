# @package _global_
defaults:
  - _folder
  - override /model: classifier
data:
  augmentation: scan
trainer:
  max_epochs: 30
  gradient_clip_val: 10
