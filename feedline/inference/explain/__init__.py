"""`feedline explain`: which inputs a run goes by, overall and for each sample."""
