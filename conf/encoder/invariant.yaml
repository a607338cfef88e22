# For objects in any pose, and the bundled model's.
_target_: pointurrl.nn.InvariantEncoder
width: 384
depth: 3
heads: 4
embedder_width: 32
num_patches: 96
patch_size: 32
drop_path: 0.0
mixes_poses: false # In training on upright, aligned shapes, hide their axes at random.
detail_weight: 0.3 # Of the middle block's features in the pooled vector; 0 for none.
