"""Corpora: lines of text, folders of text files, and the tasks of CLUE."""
