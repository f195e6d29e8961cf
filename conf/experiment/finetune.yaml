# @package _global_
# For a small set of photos, texts or mixed samples: a new head on frozen pretrained encoders.
# Needs the extra transformers.
defaults:
  - override /model: transformers
  - override /augment: none
dataset:
  text: auto
  images: auto
model:
  freeze: true
loader:
  batch_size: auto
optimizer:
  lr: auto
trainer:
  recipe: finetune
  max_epochs: auto
