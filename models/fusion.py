"""For any mix of text, images, arrays and table columns. It downloads nothing."""

from torch import nn

from feedline import DataSpec
from feedline.nn import Fusion, fusion_recipe

model_recipe = fusion_recipe


def build(spec: DataSpec) -> nn.Module:
    return Fusion(spec)
