# A table as text: a file, a folder or a glob of shards, plain or gzip.
format: csv
header: auto     # auto, true, false
skip_rows: auto  # lines above the table
delimiter: auto  # one character, tab or blanks
decimal: auto    # auto, point, comma
day_first: auto  # whether 01/02/2024 is in February
missing: []      # more spellings of a missing number
numeric: []      # columns to read as numbers
categorical: []  # columns to read as categories
root: null       # what the paths of images start from; by default the table's folder
extension: null  # added to each of them, such as .jpg
