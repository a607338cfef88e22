# The paper as written. docs/method.md lists what it leaves open.
name: paper
positions: mlp
batch_size: 64
pretrain_optimizer: adamw
pretrain_lr: 1.0e-3
contrastive_weight: 0.1
temperature: 0.07
field_weight: 0.0
redundancy_weight: 0.0
max_decoded: null
classify_optimizer: adamw
classify_pooling: class
classify_patch_share: 1.0
classify_dropout: 0.5
classify_label_smoothing: 0.0
