# A table, a view or a query of an SQLite database, which is only read.
table: null      # by default the only one, or those named train, val and test
query: null      # a SELECT statement, in place of a table
missing: []      # values that stand for a missing one
numeric: []      # columns to read as numbers
categorical: []  # columns to read as categories
decimal: auto    # of numbers that are stored as text: auto, point, comma
day_first: auto  # of dates that are stored as text
root: null       # what the paths of images start from; by default the table's folder
extension: null  # added to each of them, such as .jpg
