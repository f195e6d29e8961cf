"""WebDataset shards: tar files in which the adjacent members of one name make a sample."""
