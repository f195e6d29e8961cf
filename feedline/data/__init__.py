"""From a source to batches: split, order, store and loader."""
