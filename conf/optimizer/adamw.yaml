# AdamW. Another optimiser: optimizer.name=RMSprop, or module:Class.
name: AdamW
lr: auto  # auto: 3.0e-3, or what the model family asks for; find: by a range test
weight_decay: 0.01
