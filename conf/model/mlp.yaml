# A plain multilayer perceptron.
hidden: [256, 128]
dropout: 0.0
batch_norm: false
