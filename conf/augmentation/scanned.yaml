# Upright objects as a scanner meets them: facing any way, partly hidden, sparse and noisy.
- turn
- crop
- dropout
- _target_: pointurrl.transforms.Jitter
  std: 0.005
