# Any of torchvision's classification datasets, by dataset.name.
name: null  # such as MNIST, CIFAR10 or CelebA
download: false
