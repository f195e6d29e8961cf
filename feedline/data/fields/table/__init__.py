"""Number and category columns as one input."""
