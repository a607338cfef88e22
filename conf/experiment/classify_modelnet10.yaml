# @package _global_
defaults:
  - classify_modelnet40
  - override /data: modelnet10
