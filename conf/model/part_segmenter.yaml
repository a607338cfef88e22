_target_: pointurrl.models.PartSegmenter
freeze_encoder: false
dropout: 0.5
label_smoothing: 0.0
lr: 2.0e-4
weight_decay: 0.05
warmup_epochs: 10
