_target_: pointurrl.models.Completer
decoder_depth: null # That of the pretrained decoder, or as in pretraining. Another starts a new decoder.
num_queries: null # Predicted patches: by default enough for three quarters of data.num_points.
least_missing: 0.25
most_missing: 0.75
scan_share: 0.25 # Of the training clouds, those seen from one viewpoint. The others have a region cut away.
optimizer: muon # or adamw
lr: 1.0e-3
weight_decay: 0.05
warmup_epochs: 1
