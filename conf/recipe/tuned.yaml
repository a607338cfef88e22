# The best that we have measured on validation data: see docs/method.md.
defaults: [paper]
name: tuned
positions: fourier
batch_size: 32
pretrain_optimizer: muon
contrastive_weight: 0.0
field_weight: 1.0
redundancy_weight: 0.003
max_decoded: 12
classify_optimizer: muon
classify_pooling: mean
classify_patch_share: 0.5
classify_dropout: 0.2
classify_label_smoothing: 0.2
