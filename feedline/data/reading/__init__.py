"""Reading a source: the first look, the scan, and later reads from the store or the source."""
