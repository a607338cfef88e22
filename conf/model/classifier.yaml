_target_: pointurrl.models.Classifier
freeze_encoder: false
dropout: ${recipe.classify_dropout}
label_smoothing: ${recipe.classify_label_smoothing}
optimizer: adamw # or muon
lr: 1.0e-3
weight_decay: 0.05
warmup_epochs: 10
