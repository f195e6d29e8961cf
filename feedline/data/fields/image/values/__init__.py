"""What the images of one data set have in common: bands, depth, range and background."""
