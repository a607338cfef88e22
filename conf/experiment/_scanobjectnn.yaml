# @package _global_
# The paper's Table 2. It gives no recipe, so this is Point-MAE's.
defaults:
  - override /model: classifier
encoder:
  num_patches: 128
model:
  lr: 5.0e-4
data:
  batch_size: 32
trainer:
  gradient_clip_val: 10
