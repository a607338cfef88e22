_target_: pointurrl.models.Classifier
freeze_encoder: false
pooling: ${recipe.classify_pooling} # class or mean
patch_share: ${recipe.classify_patch_share} # Of the patches, those that a training step uses.
dropout: ${recipe.classify_dropout}
label_smoothing: ${recipe.classify_label_smoothing}
optimizer: ${recipe.classify_optimizer} # adamw or muon
lr: 1.0e-3
weight_decay: 0.05
warmup_epochs: 10
