# WebDataset's tar shards: a file, a folder, a glob or a brace pattern, plain or gzip.
{}
