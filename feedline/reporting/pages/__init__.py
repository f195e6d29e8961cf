"""The HTML pages: of a run, of a folder of folds, and of a sweep."""
