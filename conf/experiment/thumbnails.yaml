# @package _global_
# For tens of thousands of small images: a deeper cnn and a longer schedule.
defaults:
  - override /model: cnn
  - override /augment: light
model:
  depth: 2
  dropout: 0.2
augment:
  flip: true
  erase: 0.25
split:
  val: 0.02
optimizer:
  lr: 4.0e-3
  weight_decay: 0.05
trainer:
  max_epochs: 25
  label_smoothing: 0.1
