_target_: finds.Finds
root: null
test_trench: trench2
batch_size: 16
num_points: 1024
augmentation: turn
val_fraction: 0.0
