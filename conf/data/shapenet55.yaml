defaults: [_objects]
_target_: pointurrl.data.ShapeNet55DataModule
