# The binary batches of CIFAR-10 or CIFAR-100.
{}
