defaults: [_objects]
_target_: pointurrl.data.FolderDataModule
batch_size: 16
test_fraction: 0.2 # Of each class, where there is no test folder.
val_fraction: null # To classify or regress 30 files or more, 0.15, which also calibrates the model. Otherwise 0.
table: null # A CSV or XLSX file with a row for each file.
target: null # Its column with the classes or numbers to predict.
group: null # Its column whose equal values keep files on one side of a split, such as a patient.
fold: null # Its column with the folds of a cross-validation.
split: null # An earlier run's split.json.
up_axis: auto # Without labels that is any. For the paper's encoder it is y, and for scenes z.
block_size: null # A width, in the files' unit, makes them scenes that are seen in columns.
color: false # The same as color in features.
columns: null # Those of x, y, z and any labels in tables, as [4,5,6] or by name.
label_field: null # For segmentation. By default a side file, or a field such as label.
ignore_labels: null # Those that mean no label, as [255]. So does the class 0 of LAS files, unless this is [].
label_map: null # Classes to merge, as {3:5,4:5}.
balance: null # An epoch repeats each file (largest class / its class) to this power times: 0.5 to classify, else 0.
skip_unreadable: false
