# The same rate throughout.
name: constant
warmup: 0
