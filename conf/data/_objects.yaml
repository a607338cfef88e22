# The keys that all datasets of single objects have.
defaults:
  - _self_
  - optional /_recipes/objects@_here_: ${recipe}
root: null
batch_size: 64
num_points: 1024
sampling: random # or fps
normalize: true
augmentation: stretch # or turn, tumble, scale, none; or a list, such as [turn,crop,dropout,jitter]
features: [] # What the model takes after x, y and z: color, normals, or any field such as intensity.
val_fraction: 0.0
label_fraction: 1.0 # Train on this share of each class,
labels_per_class: null # and on at most this many of it.
num_workers: 0
on_device: false # Keep the training split on the GPU, if it fits.
