_target_: pointurrl.models.SemanticSegmenter
freeze_encoder: false
dropout: 0.5
label_smoothing: 0.0
optimizer: adamw # or muon
lr: null # 2.0e-4 for encoder=base and 1.8e-3 for encoder=tiny. config.yaml records it.
weight_decay: 0.05
warmup_epochs: 10
balance: 0.3333333333 # Class weights are (largest count / count) to this power.
rounds: 3 # How often a room is covered with blocks when it is scored.
