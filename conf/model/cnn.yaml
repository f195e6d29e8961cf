# A small convolutional network, as deep as the images are large.
width: 32  # channels in the first stage
depth: 1   # convolutions in each stage
dropout: 0.1
