# The keys that all datasets of single objects have.
defaults:
  - _self_
  - optional /_recipes/objects@_here_: ${recipe}
root: null
batch_size: 64
num_points: 1024
sampling: random # or fps
normalize: true
up_axis: y # or x, z, -x, -y, -z; any for objects in any pose; auto to choose it and aligned by the training labels.
aligned: null # Whether objects also face the same way: true for a benchmark, and false for a folder.
size: false # Give the model each object's real size, for files that share a unit.
augmentation: stretch # or turn, tumble, scale, scan, none; or a list, such as [turn,crop,dropout,jitter]
features: [] # What the model takes after x, y and z: color, normals, or any field such as intensity.
val_fraction: 0.0
label_fraction: 1.0 # Train on this share of each class,
labels_per_class: null # and on at most this many of it.
num_workers: 0
on_device: false # Keep the training split on the GPU, if it fits.
