# @package _global_
defaults:
  - override /data: shapenet55
