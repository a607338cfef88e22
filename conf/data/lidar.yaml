_target_: pointurrl.data.TileDataModule
root: null
voxel_size: null # In the files' unit. By default it follows from their density.
up_axis: z
features: [] # Such as [intensity,return_number,number_of_returns].
color: false # The same as color in features.
columns: null # Those of x, y, z and any labels in tables, as [4,5,6] or by name.
label_field: null # By default a side file, or a field such as classification.
ignore_labels: null # Those that mean no label, as [7,18]. So does the class 0 of LAS files, unless this is [].
label_map: null # Classes to merge, as {3:5,4:5}.
labels_per_class: null # Train on at most this many points of each class.
test_fraction: 0.2 # Of the files, where there is no test folder.
val_fraction: 0.0
split: null # An earlier run's split.json.
batch_size: 2
crops_per_epoch: null # 128, and fewer with under 3,200 labelled points.
num_points: 65536 # At most, in a crop.
augmentation: survey
skip_unreadable: false
num_workers: 0
