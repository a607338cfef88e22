defaults: [_objects]
_target_: pointurrl.data.ModelNetDataModule
num_classes: 10
