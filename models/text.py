"""For text: a linear model on n-grams of words and of characters. It compares pairs of texts."""

from torch import nn

from feedline import DataSpec, FeedlineError, listing
from feedline.nn import Fusion, fusion_recipe, holds_ngrams

model_recipe = fusion_recipe


def build(spec: DataSpec) -> nn.Module:
    if others := [other.field for other in spec.inputs if not holds_ngrams(other)]:
        raise FeedlineError(
            f"model=text takes only text, but the data has {listing(others)}. Try model=auto, or "
            "name the columns of text in dataset.text."
        )
    return Fusion(spec)
