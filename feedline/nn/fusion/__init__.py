"""One model for any mix of text, images, arrays and table columns.

`encoders` make vectors of the inputs that have a pretrained one. `head` adds up a linear term for
each of those vectors and for each text's n-grams, and a network for each other input. `evidence`
decides before training how much each term may say.
"""
