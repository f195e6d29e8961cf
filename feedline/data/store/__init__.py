"""Decoded samples on disk, and the cache folder that holds them."""
