defaults: [_objects]
_target_: pointurrl.data.AssortedDataModule
num_train: 65536
num_test: 1024
