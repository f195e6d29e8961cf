# SGD with momentum.
name: SGD
lr: 0.05  # find: by a range test
weight_decay: 5.0e-4
momentum: 0.9
