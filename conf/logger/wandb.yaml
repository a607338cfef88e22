_target_: lightning.pytorch.loggers.WandbLogger
project: pointurrl
entity: null
name: null # By default the run folder's.
group: null
tags: []
mode: ${oc.env:WANDB_MODE,online} # or offline
