# @package _global_
# A minute of pretraining on generated shapes.
defaults:
  - override /data: demo
  - override /encoder: tiny
  - override /recipe: tuned
score_untrained: true
data:
  batch_size: 32
trainer:
  max_epochs: 6
probe:
  every_n_epochs: 0
