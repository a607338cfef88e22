# @package _global_
# The paper's Table 1.
defaults:
  - override /model: classifier
  - override /data: modelnet40
data:
  sampling: fps
trainer:
  gradient_clip_val: 10
