"""A class for each pixel."""

from feedline.tasks.segmentation.task import SegmentationTask

__all__ = ["SegmentationTask"]
