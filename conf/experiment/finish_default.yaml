# @package _global_
# The second of the two runs that made the bundled model. It adds the middle block's features to the first one's
# encoder, and measures their mean and spread. Its learning rate is too small to change anything else.
defaults: [pretrain_default]
encoder:
  detail_weight: 0.3
data:
  batch_size: 32
model:
  lr: 1.0e-9
trainer:
  max_steps: 250
