# @package _global_
defaults:
  - _folder
