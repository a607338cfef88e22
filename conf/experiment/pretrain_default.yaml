# @package _global_
# What made the bundled model: see docs/model-card.md.
defaults:
  - override /data: assorted
  - override /encoder: tiny
  - override /recipe: tuned
encoder:
  drop_path: 0.0
trainer:
  max_epochs: 4
