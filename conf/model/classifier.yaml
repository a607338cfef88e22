defaults:
  - _self_
  - optional /_recipes/classifier@_here_: ${recipe}
_target_: pointurrl.models.Classifier
freeze_encoder: false
pooling: class # class or mean
patch_share: 1.0 # Of the patches, those that a training step uses.
dropout: 0.5
label_smoothing: 0.0
optimizer: adamw # adamw or muon
lr: 1.0e-3
weight_decay: 0.05
warmup_epochs: 10
