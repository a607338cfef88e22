# For LiDAR tiles and other large scenes.
_target_: pointurrl.nn.SceneEncoder
width: 64
depth: 5
embedder_width: 32
num_patches: 128 # Only pretraining cuts patches.
patch_size: 128
drop_path: 0.0
