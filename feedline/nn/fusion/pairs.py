"""What two texts have in common, and how they differ."""

import torch
from torch import Tensor
from torch.nn import functional

from feedline.nn.fusion.tfidf import Bag

#: Each measure of likeness becomes this many ramps, so that a linear term can bend it.
_RAMPS = 8
#: The logarithm of more words than any pair has.
_LOG_OF_MANY_WORDS = 8


def compare_ngrams(first: Bag, second: Bag, is_word: Tensor) -> dict[str, Bag | Tensor]:
    """`is_word` has an entry for each index."""
    # A text has each n-gram once. So after sorting, a shared one stands beside its twin.
    indices, order = torch.cat([first.indices, second.indices], dim=1).sort(dim=1)
    weights = torch.cat([first.weights, second.weights], dim=1).gather(1, order)
    is_twin = indices[:, 1:] == indices[:, :-1]
    no_twin = torch.zeros_like(is_twin[:, :1])
    is_shared = torch.cat([is_twin, no_twin], dim=1) | torch.cat([no_twin, is_twin], dim=1)

    is_first, are_words = order < first.indices.shape[1], is_word[indices]
    # Samples x 4 x n-grams: the words of each text, and then the characters of each.
    parts = [kind & text for kind in (are_words, ~are_words) for text in (is_first, ~is_first)]
    squares = torch.stack(parts, dim=1) * weights.square()[:, None]
    # How much of each of these the other text has too.
    covered = (squares * is_shared[:, None]).sum(2) / squares.sum(2).clamp(min=1e-12)
    cosines = (covered[:, 0::2] * covered[:, 1::2]).sqrt()
    first_words, second_words = (1 + part.sum(1, keepdim=True).float() for part in parts[:2])
    words = first_words + second_words
    measures = [cosines, covered, first_words / words, words.log() / _LOG_OF_MANY_WORDS]
    return {
        "shared n-grams": Bag(indices * is_shared, weights * is_shared),
        "different n-grams": Bag(indices * ~is_shared, weights * ~is_shared),
        "overlap": _ramps(torch.cat(measures, dim=1)),
    }


def compare_vectors(first: Tensor, second: Tensor) -> dict[str, Tensor]:
    """They have the length 1."""
    product = first * second
    return {
        "product": product,
        "distance": (first - second).abs(),
        "cosine": _ramps(product.sum(1, keepdim=True)),
    }


def _ramps(measures: Tensor) -> Tensor:
    """Cut 0..1 into equal parts. Each gives a feature that rises from -1 to 1 across it."""
    starts = torch.arange(_RAMPS, device=measures.device)
    return functional.hardtanh(2 * (measures[..., None] * _RAMPS - starts) - 1).flatten(1)
