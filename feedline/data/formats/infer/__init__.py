"""Infers fields: from arrays and Python values, from labels as text, and from TFRecord features.

A table's columns are decided in `tables/infer_types.py`, since they are saved with a run and
fitted again to each new file. What counts as a number or as missing is in `tables/cells.py`, for
tables and labels alike.
"""
