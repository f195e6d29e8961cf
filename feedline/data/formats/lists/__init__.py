"""Files that list samples and their labels."""
