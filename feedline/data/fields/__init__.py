"""Field codecs: one file or folder for each kind of input."""
