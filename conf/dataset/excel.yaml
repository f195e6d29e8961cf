# A table in a workbook (xlsx, xlsm, xlsb, xls or ods): a file, a folder or a glob.
sheet: null      # a name, a position from 0, or a pattern such as 20*; by default the one with the data
header: auto     # auto, true, false
skip_rows: auto  # rows above the table
missing: []      # more spellings of a missing number
numeric: []      # columns to read as numbers
categorical: []  # columns to read as categories
decimal: auto    # of numbers that are stored as text: auto, point, comma
day_first: auto  # of dates that are stored as text
root: null       # what the paths of images start from; by default the workbook's folder
extension: null  # added to each of them, such as .jpg
