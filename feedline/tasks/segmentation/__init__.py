"""A class for each pixel. The registry takes the class in the last file, `task.py`."""
