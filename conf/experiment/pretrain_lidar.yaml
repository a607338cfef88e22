# @package _global_
defaults:
  - override /data: lidar
  - override /encoder: scene
data:
  batch_size: 4
model:
  optimizer: muon
  lr: 2.0e-3
  reconstruction_weight: 50 # A patch is a smaller share of a crop than of an object.
  max_decoded: 32
  queue_size: 256
mask:
  high: 0.8
trainer:
  max_epochs: 20
  gradient_clip_val: 1
