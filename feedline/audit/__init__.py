"""`feedline check`: what is wrong with the data, before any training."""
