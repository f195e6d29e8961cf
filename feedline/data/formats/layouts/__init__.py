"""Finds the parts, the labels and the masks in a folder of images, for every image format."""
