_target_: pointurrl.models.Classifier
freeze_encoder: false
dropout: 0.5
label_smoothing: 0.0
lr: 1.0e-3
weight_decay: 0.05
warmup_epochs: 10
