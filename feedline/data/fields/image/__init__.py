"""Images as an input: decoding, fitting to a size, augmenting and normalising."""
