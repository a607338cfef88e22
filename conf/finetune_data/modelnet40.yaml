defaults:
  - /data@_here_: modelnet40
sampling: fps
