# For CPUs.
width: 128
depth: 4
heads: 4
embedder_width: 32
num_patches: 64
patch_size: 32
drop_path: 0.1
