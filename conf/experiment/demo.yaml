# @package _global_
# A minute of pretraining on generated shapes. Each lies its own way, so that an untrained encoder knows only half.
defaults:
  - override /data: tumbled
  - override /encoder: tiny
  - override /recipe: tuned
score_untrained: true
trainer:
  max_epochs: 6
probe:
  every_n_epochs: 0
