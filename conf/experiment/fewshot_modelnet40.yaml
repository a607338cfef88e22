# @package _global_
# Point-MAE's few-shot protocol. The paper has no such result.
defaults:
  - classify_modelnet40
fewshot:
  ways: 5
  shots: 10
  queries: 20 # Test shapes of each class.
  folds: 10
  fold: null # A number runs that fold alone.
model:
  lr: 5.0e-4
data:
  batch_size: 32
trainer:
  max_epochs: 150
