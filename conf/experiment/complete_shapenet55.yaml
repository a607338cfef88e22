# @package _global_
# PoinTr's crops and scores.
defaults:
  - complete_modelnet40
  - override /data: shapenet55
encoder:
  num_patches: 128
data:
  num_points: 8192
trainer:
  max_epochs: 200
