_target_: pointurrl.models.PartSegmenter
freeze_encoder: false
dropout: 0.5
label_smoothing: 0.0
optimizer: adamw # or muon
lr: null # 2.0e-4 for encoder=base and 1.8e-3 for encoder=tiny. config.yaml records it.
weight_decay: 0.05
warmup_epochs: 10
