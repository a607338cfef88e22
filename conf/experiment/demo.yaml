# @package _global_
# A minute of pretraining on generated shapes.
defaults:
  - override /data: demo
  - override /encoder: tiny
  - override /recipe: tuned
score_untrained: true
trainer:
  max_epochs: 6
probe:
  every_n_epochs: 0
