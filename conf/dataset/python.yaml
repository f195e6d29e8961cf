# Your own Dataset, iterable or generator function: dataset.factory=module:callable.
factory: null
columns: []  # names for a tuple's fields
