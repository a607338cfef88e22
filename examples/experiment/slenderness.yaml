# @package _global_
defaults:
  - override /model: slenderness
  - override /encoder: tiny
  - override /data: demo
trainer:
  max_epochs: 3
