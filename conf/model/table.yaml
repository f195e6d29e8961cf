# For tables: an ensemble of small MLPs in one model, on embedded numbers.
members: auto  # auto: 16, and fewer for many rows
hidden: [128, 128]
dropout: 0.1
