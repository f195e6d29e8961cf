# For tables: an ensemble of small MLPs in one model, on embedded numbers.
members: auto     # auto: 16, and 8 or fewer for a large table
hidden: [64, 64, 64]
dropout: 0
activation: silu  # silu, relu
ramps: 8          # pieces of each number's range, each of which can have a slope of its own
detail: 0.25      # the scale of those ramps and of the waves, beside a number's own value
noise: 0.1        # on each number's rank, at first; training lowers it where it hurts
gates: true       # learns how much each column matters
average: auto     # what is averaged over the members: probabilities, scores
