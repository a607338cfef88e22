_target_: pointurrl.models.TileSegmenter
freeze_encoder: false
dropout: 0.0
label_smoothing: 0.0
optimizer: muon # or adamw
lr: 4.0e-3
weight_decay: 0.05
warmup_epochs: 1
balance: 0.5 # Class weights are (largest count / count) to this power.
