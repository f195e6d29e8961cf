"""One file for each task: its loss, metrics, predictions and pictures."""
