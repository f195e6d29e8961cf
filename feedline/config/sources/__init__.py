"""Where the data lies, and which format reads it."""
