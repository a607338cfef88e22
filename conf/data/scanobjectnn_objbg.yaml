defaults: [_objects]
_target_: pointurrl.data.ScanObjectNNDataModule
variant: objbg
num_points: 2048
