# @package _global_
# Pretrain on data, then fine-tune a classifier on finetune_data.
defaults:
  - override /finetune_data: modelnet40
  - override /model@finetune_model: classifier
  - override /data: shapenet55
finetune_data:
  batch_size: ${data.batch_size}
  num_points: ${data.num_points}
finetune_trainer: # What differs from trainer.
  max_epochs: ${trainer.max_epochs}
  limit_train_batches: ${trainer.limit_train_batches}
  gradient_clip_val: 10
