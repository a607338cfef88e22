defaults: [_objects]
_target_: pointurrl.data.ShapeNetPartDataModule
num_points: 2048
augmentation: scale
score_all_points: true # false: only a sample of num_points, as Point-MAE does
