# The keys that all datasets of single objects have.
root: null
batch_size: 64
num_points: 1024
sampling: random # or fps
normalize: true
augmentation: stretch # or turn, scale, none
val_fraction: 0.0
num_workers: 0
on_device: false # Keep the training split on the GPU, if it fits.
