- stretch
- _target_: mirror.Mirror
  probability: 0.5
- jitter
