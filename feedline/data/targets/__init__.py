"""Target codecs: from a stored target to the one that a loss takes."""
