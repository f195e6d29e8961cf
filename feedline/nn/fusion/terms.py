"""Linear terms with a Gaussian prior on their weights, for sparse and for dense features."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from feedline.nn.fusion.principal_axes import PrincipalAxes
from feedline.nn.fusion.tfidf import Bag

#: With many classes, only the most common n-grams get weights. More are allowed where the usual
#: number would leave too few n-grams to tell the classes apart.
_USUAL_MOST_WEIGHTS, _MOST_WEIGHTS, _ENOUGH_NGRAMS = 2**23, 2**25, 2**15
_GRAM_COLUMNS_AT_ONCE = 64
#: A pace grows with the prior, so that a term converges in a few hundred steps. Beyond the
#: fastest, one step would overshoot.
_DENSE_PACE, _FASTEST_DENSE = 2, 10
_SPARSE_PACE, _FASTEST_SPARSE = 4, 30


class Term(nn.Module, ABC):
    #: Adam moves every parameter at the same pace, so the weights are this times `weight`.
    pace: Tensor
    #: The penalty is this times half the sum of the squares of `weight`.
    strength: Tensor

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(width, outputs))
        self.register_buffer("pace", torch.tensor(1.0))
        self.register_buffer("strength", torch.tensor(0.0))

    @abstractmethod
    def measure(self, features: Any) -> Tensor:
        """Adapt to some training samples. Gives the dot product of each with each other."""

    @abstractmethod
    def pace_for(self, deviation: float) -> float: ...

    def set_prior(self, deviation: float, weight_in_loss: float) -> None:
        """`weight_in_loss` is what one sample's negative log likelihood counts in the loss."""
        pace = self.pace_for(deviation)
        self.pace.fill_(pace)
        self.strength.fill_(weight_in_loss * (pace / deviation) ** 2 if deviation else 0)

    def start_from(self, features: Any, coefficients: Tensor) -> None:
        """The weights become the sum of these samples' features, each times its coefficients."""
        with torch.enable_grad():
            (gradient,) = torch.autograd.grad(self(features), self.weight, coefficients)
        self.weight.copy_(gradient / self.pace**2)

    def penalty(self) -> Tensor:
        return self.strength / 2 * self.weight.square().sum()


def most_ngrams(outputs: int) -> int:
    return max(_USUAL_MOST_WEIGHTS // outputs, min(_ENOUGH_NGRAMS, _MOST_WEIGHTS // outputs))


class SparseTerm(Term):
    def __init__(self, known: int, outputs: int) -> None:
        super().__init__(1 + min(known, most_ngrams(outputs)), outputs)
        self._usual_sum = 1.0

    def pace_for(self, deviation: float) -> float:
        """A step must stay below a rare n-gram's best weight, which is less in a longer text."""
        return min(_SPARSE_PACE * deviation**2, _FASTEST_SPARSE) / self._usual_sum

    def forward(self, bag: Bag) -> Tensor:
        return self.pace * _weighted_sums(self._known(bag), self.weight)

    def measure(self, features: Bag) -> Tensor:
        bag = self._known(features)
        self._usual_sum = max(float(bag.weights.sum(1).mean()), 1)
        present, indices = functional.pad(bag.indices, (1, 0)).unique(return_inverse=True)
        bag = Bag(indices[:, 1:], bag.weights)
        columns = []
        for rows in torch.arange(len(indices)).split(_GRAM_COLUMNS_AT_ONCE):
            dense = bag.weights.new_zeros(len(rows), len(present))
            dense.scatter_add_(1, bag.indices[rows], bag.weights[rows])
            columns.append(_weighted_sums(bag, dense.T.contiguous()))
        return torch.cat(columns, dim=1)

    def _known(self, bag: Bag) -> Bag:
        is_known = bag.indices < len(self.weight)
        return Bag(bag.indices * is_known, bag.weights * is_known)


def _weighted_sums(bag: Bag, table: Tensor) -> Tensor:
    if torch.compiler.is_exporting():
        # ONNX has no bag of embeddings, and would get a slow loop in its place.
        return (bag.weights[:, None] @ functional.embedding(bag.indices, table))[:, 0]
    if not table.is_cpu:
        return functional.embedding_bag(
            bag.indices, table, mode="sum", per_sample_weights=bag.weights, padding_idx=0
        )
    # Most of a batch is padding. Taking it out is quicker on a CPU, but would make a GPU wait.
    is_filled = bag.indices > 0
    counts = is_filled.sum(1)
    return functional.embedding_bag(
        bag.indices[is_filled],
        table,
        offsets=counts.cumsum(0) - counts,
        mode="sum",
        per_sample_weights=bag.weights[is_filled],
    )


class DenseTerm(Term):
    """Along principal axes the weights hardly interact, so Adam converges quickly."""

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__(width, outputs)
        self.principal = PrincipalAxes(width)

    def pace_for(self, deviation: float) -> float:
        return min(_DENSE_PACE * deviation, _FASTEST_DENSE)

    def forward(self, features: Tensor) -> Tensor:
        return self.pace * self.principal.centred(features) @ (self.principal.axes @ self.weight)

    def measure(self, features: Tensor) -> Tensor:
        self.principal.adapt_to(features)
        turned = self.principal(features)
        return turned @ turned.T


class TunedTerm(DenseTerm):
    """On the vectors of an encoder that is being fine-tuned.

    They may explain nothing yet. The encoder learns only through this term, so it is always kept.
    """

    def set_prior(self, deviation: float, weight_in_loss: float) -> None:
        # Its features have a variance of 1 in all, so this lets its outputs vary by about 1.
        super().set_prior(max(deviation, 1.0), weight_in_loss)
