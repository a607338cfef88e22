defaults:
  - /data@_here_: modelnet10
sampling: fps
