"""A table's columns: their kinds, the evidence for each, and how they are saved with a run."""
