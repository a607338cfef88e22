# @package _global_
# The paper's Table 5. It gives no recipe, so this is ACT's.
defaults:
  - override /model: semantic_segmenter
  - override /data: s3dis
encoder:
  num_patches: 128
trainer:
  max_epochs: 60
  gradient_clip_val: 10
  check_val_every_n_epoch: 5 # Whole rooms take long to score.
