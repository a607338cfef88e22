defaults: [_objects]
_target_: pointurrl.data.ScanObjectNNDataModule
variant: hardest
num_points: 2048
