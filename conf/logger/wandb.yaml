_target_: pointurrl.training.loggers.WeightsAndBiases
project: pointurrl
entity: null
name: null # By default the run folder's.
id: null # By default a new one, which a resume keeps.
group: null # In a sweep, by default its folder's name.
tags: []
mode: ${oc.env:WANDB_MODE,online} # or offline
