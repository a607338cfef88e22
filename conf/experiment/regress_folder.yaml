# @package _global_
defaults:
  - _folder
  - override /model: regressor
data:
  augmentation: dropout # Stretching an object would change the number that it stands for.
trainer:
  gradient_clip_val: 10
