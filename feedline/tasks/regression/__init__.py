"""Numbers as targets. The registry takes the class in the last file, `task.py`, for the task."""
