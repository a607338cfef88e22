# @package _global_
defaults:
  - _folder
  - override /model: classifier
trainer:
  gradient_clip_val: 10
