# Your own Dataset, iterable or generator function: dataset.factory=module:callable.
factory: null
columns: []      # names for a tuple's fields
missing: []      # in a DataFrame: values that stand for a missing one
numeric: []      # its columns to read as numbers
categorical: []  # its columns to read as categories
decimal: auto    # of numbers that it holds as text: auto, point, comma
day_first: auto  # of dates that it holds as text
