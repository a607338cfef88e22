defaults: [_objects]
_target_: pointurrl.data.SyntheticDataModule
num_train: 8192
num_test: 1024
any_pose: false
