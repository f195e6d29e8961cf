"""Detectors that follow torchvision's convention.

In training, `model(images, targets)` returns a dict of losses. Otherwise `model(images)` returns
a dict of `boxes`, `labels` and `scores` for each image. The images are a list, and label 0 is the
background. The module is never wrapped, so its weights keep their names.
"""

from feedline.nn.conventional.adapter import follows_convention
from feedline.nn.conventional.defaults import FINE_TUNING_RATE
from feedline.nn.conventional.layers import class_layers, keep_image_size

__all__ = ["FINE_TUNING_RATE", "class_layers", "follows_convention", "keep_image_size"]
