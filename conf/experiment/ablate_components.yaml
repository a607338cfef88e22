# @package _global_
# The paper's Table 7. With -m, all the cells are run.
defaults:
  - _ablation
cell: D
cells:
  A: { contrastive_weight: 0.0, mask_token: shared }
  B: { contrastive_weight: 0.0, mask_token: class }
  C: { contrastive_weight: 0.1, mask_token: shared }
  D: { contrastive_weight: "${cells.C.contrastive_weight}", mask_token: class }
model:
  contrastive_weight: ${cells.${cell}.contrastive_weight}
  mask_token: ${cells.${cell}.mask_token}
