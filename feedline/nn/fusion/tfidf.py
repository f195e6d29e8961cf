"""The weight of each n-gram in a text."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from feedline.data.spec import InputSpec

#: A word has about ten runs of characters. With this weight, they count as much as it does.
_CHARACTER_WEIGHT = 0.3
SKETCH_WIDTH = 512


class Bag(NamedTuple):
    """A sparse vector for each sample, as two tensors of samples x n-grams."""

    indices: Tensor
    weights: Tensor

    def sketch(self) -> Tensor:
        """Dense vectors with about the same dot products: n-grams share places, with signs."""
        signs = 1 - 2 * (self.indices // SKETCH_WIDTH % 2)
        empty = self.weights.new_zeros(self.weights.shape[0], SKETCH_WIDTH)
        return empty.scatter_add(1, self.indices % SKETCH_WIDTH, self.weights * signs)


class TfIdf(nn.Module):
    """A rare n-gram weighs more, and each text's vector has the length 1."""

    rarity: Tensor
    is_word: Tensor

    def __init__(self, spec: InputSpec) -> None:
        super().__init__()
        details = spec.details
        unknown = (details["size"] - details["known"] - 1) // 2
        runs = [(0, False, 1), *details["runs"], (1, False, unknown), (1, True, unknown)]
        counts, are_characters, lengths = map(torch.tensor, zip(*runs, strict=True))
        rarity = ((1 + details["texts"]) / (1 + counts)).log().clamp(min=0) + 1
        rarity[are_characters] *= _CHARACTER_WEIGHT
        rarity[0] = 0  # It pads.
        is_word = ~are_characters & (rarity > 0)
        self.register_buffer("rarity", rarity.repeat_interleave(lengths), persistent=False)
        self.register_buffer("is_word", is_word.repeat_interleave(lengths), persistent=False)

    def forward(self, indices: Tensor) -> Bag:
        weights = self.rarity[indices]
        # Over a long text `normalize` loses a digit, and two digits in ONNX Runtime.
        lengths = weights.square().sum(1, keepdim=True).sqrt()
        return Bag(indices, weights / lengths.clamp(min=1e-12))
