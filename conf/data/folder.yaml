defaults: [_objects]
_target_: pointurrl.data.FolderDataModule
batch_size: 16
test_fraction: 0.2 # Of each class, where there is no test folder.
split: null # An earlier run's split.json.
up_axis: null # x, y, z, or any for objects in any pose. By default y for objects and z for scenes.
block_size: null # A width, in the files' unit, makes them scenes that are seen in columns.
color: false # The same as color in features.
columns: null # Those of x, y, z and any labels in tables, as [4,5,6] or by name.
label_field: null # For segmentation. By default a side file, or a field such as label.
ignore_labels: null # Those that mean no label, as [255]. So does the class 0 of LAS files, unless this is [].
balance: null # An epoch repeats each file (largest class / its class) to this power times: 0.5 to classify, else 0.
skip_unreadable: false
