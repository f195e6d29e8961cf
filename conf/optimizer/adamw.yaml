# AdamW. Another optimiser: optimizer.name=RMSprop, or module:Class.
name: AdamW
lr: 3.0e-3
weight_decay: 0.01
