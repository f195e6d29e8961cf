# A small convolutional network, as deep as the images are large.
width: 32  # channels in the first stage
dropout: 0.1
