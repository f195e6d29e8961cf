# For tables: an ensemble of small MLPs in one model, on embedded numbers.
members: auto  # auto: 32, and fewer for a large table
hidden: [128, 128]
dropout: 0
