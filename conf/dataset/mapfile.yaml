# A list of images and their labels, as text or JSON; or the folder that holds it.
root: null       # what relative paths start from; by default the list's folder
extension: null  # added to every path, such as .jpg
header: auto     # auto, true, false
# For further columns, which dataset.images=auto makes inputs:
decimal: auto    # auto, point, comma
day_first: auto  # whether 01/02/2024 is in February
missing: []      # more spellings of a missing number
numeric: []      # columns to read as numbers
categorical: []  # columns to read as categories
