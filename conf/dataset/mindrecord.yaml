# MindSpore's MindRecord: one shard of a set, a folder or a glob. The keys are for a table of scalars.
missing: []      # values that stand for a missing one
numeric: []      # fields to read as numbers
categorical: []  # fields to read as categories
decimal: auto    # of numbers that are stored as text: auto, point, comma
day_first: auto  # of dates that are stored as text
