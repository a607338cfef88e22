defaults:
  - _self_
  - optional /_recipes/pretrainer@_here_: ${recipe}
  - optional /_recipes/objectives@_here_: ${recipe}_${encoder}
_target_: pointurrl.models.Pretrainer
reconstruction_weight: 1.0
decoder_depth: null # A third of the encoder's, and at least 2.
mask_token: class # or shared: the paper's models A and C
contrastive_weight: 0.1 # 0: the paper's models A and B
field_weight: 0.0 # Of telling the whole shape from the pooled features.
redundancy_weight: 0.0 # Of those features' correlation.
scan_contrast_weight: 0.0 # Of the contrast between two views' pooled features, within a batch.
scan_strength: 0.0 # Above 0, each view is a simulated scan of its own.
max_decoded: null # The hidden patches that a step rebuilds; null for all.
projection_width: null # That of the embedder's widest layer: 512 for encoder=base.
queue_size: 16384
momentum: 0.999
temperature: 0.07
eval_mask_ratio: 0.6
cuda_graphs: false # On a GPU, replay each step as one graph.
optimizer: adamw # adamw or muon
lr: 1.0e-3
weight_decay: 0.05
warmup_epochs: 10
