# A table as JSON lines or an array of records: a file, a folder or a glob, plain or gzip.
missing: []      # values that stand for a missing one
numeric: []      # keys to read as numbers
categorical: []  # keys to read as categories
decimal: auto    # of numbers that are written as text: auto, point, comma
day_first: auto  # whether 01/02/2024 is in February
root: null       # what the paths of images start from; by default the table's folder
extension: null  # added to each of them, such as .jpg
