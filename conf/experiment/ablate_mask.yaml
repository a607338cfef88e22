# @package _global_
# The paper's Table 6. With -m, all the cells are run.
defaults:
  - _ablation
cell: std25
cells:
  mean40: { mean: 0.4, std: 0.0 }
  mean55: { mean: 0.55, std: 0.0 }
  mean60: { mean: 0.6, std: 0.0 }
  mean80: { mean: 0.8, std: 0.0 }
  std10: { mean: 0.55, std: 0.1 }
  std25: { mean: 0.55, std: 0.25 }
  std50: { mean: 0.55, std: 0.5 }
mask:
  mean: ${cells.${cell}.mean}
  std: ${cells.${cell}.std}
