defaults: [demo]
any_pose: true
augmentation: tumble
