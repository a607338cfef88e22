defaults: [_objects]
_target_: pointurrl.data.ScanObjectNNDataModule
variant: objonly
num_points: 2048
