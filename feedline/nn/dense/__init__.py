"""Models that answer for places in an image: with boxes, masks or points.

These are the hooks of a model's file that takes `model.backbone`.
"""

from feedline.nn.dense.heads import centres_of_mass
from feedline.nn.dense.hooks import build, image_defaults, model_for_outputs, settle
from feedline.nn.dense.length import recipe

__all__ = ["build", "centres_of_mass", "image_defaults", "model_for_outputs", "recipe", "settle"]
