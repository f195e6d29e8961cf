"""The run folder and its stored format."""
