defaults:
  - /data@_here_: synthetic
sampling: fps
