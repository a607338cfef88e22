defaults: [_objects]
_target_: pointurrl.data.AssortedDataModule
num_train: 49152
num_test: 1024
augmentation: tumble
