# The paper's size.
width: 384
depth: 12
heads: 6
embedder_width: 128
num_patches: 64
patch_size: 32
drop_path: 0.1
