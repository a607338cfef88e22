defaults:
  - _self_
  - model: pretrainer
  - encoder: base
  - mask: truncated_normal
  - data: synthetic
  - trainer: default
  - logger: csv
  - finetune_data: null # The second stage of an ablation.
  - model@finetune_model: null
  - recipe: paper # After the groups that read it: Hydra resolves this list from its end.
  - augmentation: null
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: default

seed: 0
output_dir: null # By default runs/<experiment>/<date and time>.
pretrained: null # A checkpoint to take the encoder and its size from; default, for the bundled one; auto, for that if it fits.
imports: [] # Your modules, where pretrained= holds classes of theirs that this config does not name.
resume: null # A run folder to go on with.
save_every_minutes: 10 # Also within an epoch.
allow_changed_data: false # Resume although the training data is no longer the same.
compile: false # torch.compile the transformer blocks. On a CPU it needs a C++ compiler.
select: last # The epoch to score: last, or best on the validation split (see data.val_fraction).
folds: null # Cross-validate on a folder with this many folds. data.fold takes them from a table instead.
votes: 0 # For a classifier, also report test/voted_accuracy over this many augmented passes.
mask_ratios: [] # In pretraining, also report the patch Chamfer at these ratios: [0.9] gives test/patch_chamfer_l2_mask90.
robustness: false # Also score damaged and turned test objects, as test/robust/<kind>.
score_untrained: false # Also test the model before training, as untrained/...

probe: # Pretraining on data with labels.
  c: 0.01
  every_n_epochs: null # By default four times in a run; 0 for only the final probe.
  max_samples: 2000 # Of the probe during training. The final one uses all.

objective: {} # Further objectives of a pretraining, each with a _target_. +objective=NAME adds one from a file.
callbacks: {} # Further Lightning callbacks, each with a _target_.

hydra:
  # The run folder is made by pointurrl, once the settings have passed their checks.
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${output_dir}
    subdir: .
  job:
    chdir: false
  help:
    template: |
      Train and test a model.

        pointurrl-train experiment=demo
        pointurrl-train experiment=pretrain_modelnet40 data.root=DIR encoder=tiny trainer.max_epochs=10
        pointurrl-train resume=RUN_FOLDER
        pointurrl-train -m experiment=demo mask.mean=0.4,0.8 mask.std=0

      Groups (group=option):

      $APP_CONFIG_GROUPS
      Keys (key=value):

      $CONFIG
      Hydra's own flags: --hydra-help
