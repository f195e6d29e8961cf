"""Lists of images as delimited text."""
