# Lines of an image's path and its label.
root: null       # what relative paths start from; by default the map file's folder
extension: null  # added to every path, such as .jpg
header: auto     # auto, true, false
