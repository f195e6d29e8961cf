"""Readers of graphs. Each gives a `RawGraph`, which `building.py` puts in order."""
