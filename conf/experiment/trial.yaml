# @package _global_
# One short epoch on a thousand samples, to see that everything fits together.
dataset:
  limit: 1000
trainer:
  max_epochs: 1
