# @package _global_
defaults:
  - _folder
  - override /model: classifier
data:
  balance: 0.5
trainer:
  gradient_clip_val: 10
