"""`predict` and `evaluate`, for one run or for several."""
