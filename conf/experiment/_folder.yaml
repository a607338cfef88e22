# @package _global_
# A few hundred of your own files, on a laptop.
defaults:
  - override /data: folder
  - override /encoder: invariant
  - override /recipe: tuned
pretrained: auto
trainer:
  max_epochs: 60
