_target_: pointnet.PointNet
width: 128
hidden_width: 64
num_patches: 64
patch_size: 32
