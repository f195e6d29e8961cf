"""How much each term may say, decided on training samples alone.

A sum of linear terms with Gaussian weights is a Gaussian process. The variance of each term is
chosen to make the targets likeliest (MacKay, 1992, "Bayesian Interpolation"). A term that explains
nothing gets none, however many features it has.
"""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

Key = TypeVar("Key", bound=Hashable)
_MOST_ROUNDS = 30
#: As shares of the targets' variance.
_CLOSE_ENOUGH, _LEAST_NOISE, _LEAST_SHARE = 0.003, 1e-3, 1e-8
#: A group of optional terms must lower the error by this many standard errors.
_CLEAR_GAIN = 2


class Evidence(NamedTuple, Generic[Key]):
    #: For each term that is kept, the variance of its outputs, as a share of the targets'.
    shares: dict[Key, float]
    #: For each of them, the variance of one weight that a share of 1 stands for.
    units: dict[Key, float]
    #: The mean squared error on each sample when it is left out.
    errors: Tensor
    #: Samples x outputs. A term's best weights are its variance times its features times these.
    coefficients: Tensor

    def is_clearly_ahead_of(self, other: "Evidence[Key]") -> bool:
        gains = other.errors - self.errors
        return bool(gains.mean() > _CLEAR_GAIN * gains.std(correction=0) / len(gains) ** 0.5)


def weigh(
    grams: Mapping[Key, Tensor], optional: Sequence[Collection[Key]], targets: Tensor
) -> Evidence[Key]:
    """`grams` are samples x samples, and `targets` are samples x outputs.

    Each group of `optional` terms is kept only if it predicts left-out samples better.
    """
    kept = {key: gram for key, gram in grams.items() if not any(key in keys for keys in optional)}
    best = _likeliest(kept, targets, {})
    for keys in filter(None, optional):
        tried = kept | {key: grams[key] for key in keys}
        evidence = _likeliest(tried, targets, best.shares)
        if evidence.is_clearly_ahead_of(best):
            kept, best = tried, evidence
    return best


def _likeliest(
    grams: Mapping[Key, Tensor], targets: Tensor, start: Mapping[Key, float]
) -> Evidence[Key]:
    targets = targets - targets.mean(0)
    spread = max(float(targets.square().mean()), 1e-12)
    targets = targets / spread**0.5
    # The last kernel is the noise.
    kernels = torch.stack([*map(_centred, grams.values()), torch.eye(len(targets))])
    sizes = kernels.diagonal(dim1=1, dim2=2).mean(1)
    scales = torch.where(sizes > 1e-8, 1 / sizes, 0)
    flat = kernels.flatten(1).mul_(scales[:, None])
    least = torch.tensor([_LEAST_SHARE] * len(grams) + [_LEAST_NOISE])
    even = 0.5 / max(len(grams), 1)
    shares = torch.tensor([*(max(start.get(key, even), even / 4) for key in grams), 0.5])
    for _ in range(_MOST_ROUNDS):
        inverse = _inverse((shares @ flat).view_as(kernels[0]))
        solved = inverse @ targets
        # At the optimum, each kernel explains as much of the targets as its variance promises.
        found = flat @ (solved @ solved.T).flatten() / targets.shape[1]
        promised = flat @ inverse.flatten()
        before, shares = shares, torch.maximum(shares * found / promised.clamp(min=1e-12), least)
        if (shares - before).abs().max() < _CLOSE_ENOUGH:
            break
    errors = (solved / inverse.diagonal()[:, None]).square().mean(1)
    return Evidence(
        dict(zip(grams, shares.tolist(), strict=False)),
        dict(zip(grams, (spread * scales).tolist(), strict=False)),
        spread * (errors + _LEAST_NOISE),
        solved / spread**0.5,
    )


def _centred(gram: Tensor) -> Tensor:
    gram = gram - gram.mean(0)
    return gram - gram.mean(1, keepdim=True)


def _inverse(matrix: Tensor) -> Tensor:
    factor, failed = torch.linalg.cholesky_ex(matrix)
    if failed:  # Rounding has outweighed the noise.
        jitter = 0.01 * matrix.diagonal().mean() * torch.eye(len(matrix))
        factor = torch.linalg.cholesky(matrix + jitter)
    return torch.cholesky_inverse(factor)
