# @package _global_
# For a small set of photos: a new last layer on DINOv2's features. Needs the extra transformers.
defaults:
  - override /model: transformers
  - override /augment: none
model:
  freeze: true
loader:
  batch_size: 16
optimizer:
  lr: 2.0e-3
trainer:
  max_epochs: 10
