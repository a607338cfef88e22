# The paper's size.
defaults:
  - _self_
  - optional /_recipes/encoder@_here_: ${recipe}
_target_: pointurrl.nn.PointEncoder
width: 384
depth: 12
heads: 6
embedder_width: 128
num_patches: 64
patch_size: 32
drop_path: 0.1
positions: mlp # or fourier
init: point_mae # or pytorch, whose initial weights in the embedder and the positions are larger
