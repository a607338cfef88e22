_target_: pointurrl.models.Pretrainer
decoder_depth: null # A third of the encoder's, and at least 2.
mask_token: class # or shared: the paper's models A and C
contrastive_weight: ${recipe.contrastive_weight} # 0: the paper's models A and B
field_weight: ${recipe.field_weight} # Of telling the whole shape from the pooled features.
redundancy_weight: ${recipe.redundancy_weight} # Of those features' correlation.
max_decoded: ${recipe.max_decoded} # The hidden patches that a step rebuilds; null for all.
projection_width: null # That of the embedder's widest layer: 512 for encoder=base.
queue_size: 16384
momentum: 0.999
temperature: ${recipe.temperature}
eval_mask_ratio: 0.6
cuda_graphs: false # On a GPU, replay each step as one graph.
optimizer: ${recipe.pretrain_optimizer} # adamw or muon
lr: ${recipe.pretrain_lr}
weight_decay: 0.05
warmup_epochs: 10
