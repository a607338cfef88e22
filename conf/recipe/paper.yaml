# The paper as written. docs/method.md lists what it leaves open.
name: paper
pretrain_lr: 1.0e-3
contrastive_weight: 0.1
temperature: 0.07
classify_dropout: 0.5
classify_label_smoothing: 0.0
modelnet_batch_size: 64
