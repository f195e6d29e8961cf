"""Files in a bucket or on the web."""
