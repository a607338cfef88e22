# @package _global_
defaults:
  - _scanobjectnn
  - override /data: scanobjectnn_objonly
