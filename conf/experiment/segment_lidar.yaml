# @package _global_
defaults:
  - override /data: lidar
  - override /encoder: scene
  - override /model: tile_segmenter
trainer:
  max_epochs: 20
  gradient_clip_val: 1
  check_val_every_n_epoch: 5
