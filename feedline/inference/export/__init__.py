"""A run for use without feedline: its graph, a description of that, and a script that predicts."""

from feedline.inference.export.about import description
from feedline.inference.export.graph import Standalone, export

__all__ = ["Standalone", "description", "export"]
