"""A file in `fields/` is imported as a submodule of this one, so that its classes pickle."""

from feedline.plugins.search import folders

__path__ = [str(folder) for folder in folders("fields")]
