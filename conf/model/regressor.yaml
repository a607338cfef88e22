_target_: pointurrl.models.Regressor
freeze_encoder: false
dropout: 0.0
optimizer: muon # or adamw
lr: 5.0e-4
weight_decay: 0.05
warmup_epochs: 10
