# @package _global_
# The paper's Table 4. It gives no recipe, so this is Point-MAE's.
defaults:
  - override /model: part_segmenter
  - override /data: shapenetpart
encoder:
  num_patches: 128
data:
  batch_size: 16
trainer:
  gradient_clip_val: 10
