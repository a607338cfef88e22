# @package _global_
# The files must be whole objects: training makes its own partial ones.
defaults:
  - _folder
  - override /encoder: tiny
  - override /model: completer
encoder:
  num_patches: 32
  drop_path: 0.0
model:
  least_missing: 0.1
trainer:
  max_epochs: 100
  gradient_clip_val: 1
