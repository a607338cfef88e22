_target_: pointurrl.data.S3DISDataModule
root: null
test: [Area_5] # Areas and rooms, such as [Area_1,Area_6/office_1].
val: []
val_fraction: 0.0 # Of the rooms, where val names none.
features: [] # or [color]
color: false # The same as color in features.
block_size: 1.0
num_points: 2048
batch_size: 32
augmentation: scale
num_workers: 0
