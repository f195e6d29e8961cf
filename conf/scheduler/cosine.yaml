# Half a cosine wave down to zero.
name: cosine
warmup: 0
