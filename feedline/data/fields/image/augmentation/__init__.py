"""What is drawn for each image in training, and how targets follow it."""
