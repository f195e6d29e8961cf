"""Finds formats, models, tasks and field codecs by name, and the code that a config names."""
