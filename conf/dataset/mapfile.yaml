# A list of images and their labels, as text or JSON; or the folder that holds it.
root: null       # what relative paths start from; by default the list's folder
extension: null  # added to every path, such as .jpg
header: auto     # auto, true, false
