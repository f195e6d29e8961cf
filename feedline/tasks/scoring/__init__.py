"""From a model's outputs on a whole split to its scores, and what is fitted on them."""
