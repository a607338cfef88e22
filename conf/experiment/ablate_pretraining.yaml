# @package _global_
# The settings of the paper's Tables 6 and 7, scored without fine-tuning. With -m, all the cells are run.
defaults:
  - override /data: modelnet40
cell: D
cells:
  mean40: { mean: 0.4, std: 0.0, contrastive_weight: 0.1, mask_token: class }
  mean55: { mean: 0.55, std: 0.0, contrastive_weight: 0.1, mask_token: class }
  mean60: { mean: 0.6, std: 0.0, contrastive_weight: 0.1, mask_token: class }
  mean80: { mean: 0.8, std: 0.0, contrastive_weight: 0.1, mask_token: class }
  std10: { mean: 0.55, std: 0.1, contrastive_weight: 0.1, mask_token: class }
  std50: { mean: 0.55, std: 0.5, contrastive_weight: 0.1, mask_token: class }
  A: { mean: 0.55, std: 0.25, contrastive_weight: 0.0, mask_token: shared }
  B: { mean: 0.55, std: 0.25, contrastive_weight: 0.0, mask_token: class }
  C: { mean: 0.55, std: 0.25, contrastive_weight: 0.1, mask_token: shared }
  D: { mean: 0.55, std: 0.25, contrastive_weight: 0.1, mask_token: class } # Also Table 6's std of 0.25.
mask:
  mean: ${cells.${cell}.mean}
  std: ${cells.${cell}.std}
model:
  contrastive_weight: ${cells.${cell}.contrastive_weight}
  mask_token: ${cells.${cell}.mask_token}
mask_ratios: [0.4, 0.9] # Besides model.eval_mask_ratio, which is 0.6.
probe:
  every_n_epochs: 0
