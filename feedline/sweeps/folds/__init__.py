"""`split.fold=all`: a run for each fold, and one result for them all."""
