# The best that we have measured on validation data: see docs/method.md.
defaults: [paper]
name: tuned
classify_dropout: 0.2
classify_label_smoothing: 0.2
modelnet_batch_size: 32
