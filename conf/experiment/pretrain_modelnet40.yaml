# @package _global_
defaults:
  - override /data: modelnet40
