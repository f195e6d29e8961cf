"""Which samples validate. It depends on the positions, their labels and `split.*` alone."""

import numpy as np

from feedline.config.schema import SplitConfig
from feedline.data.randomness import hashed, key
from feedline.errors import FeedlineError

_MOST_STRATA = 10_000


def split(
    positions: np.ndarray, strata: np.ndarray, config: SplitConfig
) -> tuple[np.ndarray, np.ndarray]:
    """The training and the validation positions, each in source order."""
    count = validation_count(len(positions), config)
    if not config.shuffle:
        return positions[: len(positions) - count], positions[len(positions) - count :]
    validates = choose(positions, strata, count, config.seed)
    return positions[~validates], positions[validates]


def validation_count(total: int, config: SplitConfig) -> int:
    if config.val < 1:
        return min(max(round(config.val * total), 1), total - 1) if config.val else 0
    if config.val >= total:
        raise FeedlineError(
            f"split.val={config.val} leaves none of the {total:,} samples to train on. "
            "Give a smaller count, or a share such as 0.2."
        )
    return int(config.val)


def choose(
    positions: np.ndarray, strata: np.ndarray, count: int, seed: int, *, at_least_one: bool = False
) -> np.ndarray:
    """A mask of `count` positions, each stratum with its share.

    Every stratum keeps one position unchosen or, with `at_least_one`, has one chosen.
    """
    _, sizes = np.unique(strata, return_counts=True)
    if at_least_one:
        floor = int(count >= len(sizes))
        quotas = floor + _apportion(sizes - floor, sizes - floor, count - floor * len(sizes))
    else:
        quotas = _apportion(sizes, sizes - 1, count)
    order = np.argsort(hashed(key("split", seed), positions))
    if len(sizes) > 1:
        order = order[np.argsort(strata[order], kind="stable")]
    chosen = np.zeros(len(positions), bool)
    for start, quota in zip(np.cumsum(sizes) - sizes, quotas, strict=True):
        chosen[order[start : start + quota]] = True
    return chosen


def strata_of(targets: np.ndarray | None, positions: np.ndarray) -> np.ndarray:
    """Strata from targets whose task is not known yet; -1 where there is no target."""
    if targets is None or targets.ndim > 1:
        return np.zeros(len(positions), np.int32)
    present = ~np.isnan(values := targets[positions])
    distinct, strata = np.unique(values, return_inverse=True)
    looks_like_classes = len(distinct) <= min(_MOST_STRATA, len(values) / 2)
    return np.where(present, strata * looks_like_classes, -1)


def _apportion(sizes: np.ndarray, most: np.ndarray, count: int) -> np.ndarray:
    """Largest remainders, with a ceiling for each stratum."""
    count = min(count, int(most.sum()))
    exact = sizes * count / max(sizes.sum(), 1)
    quotas = np.minimum(exact.astype(np.int64), most)
    while missing := count - int(quotas.sum()):
        open_strata = np.flatnonzero(quotas < most)
        neediest = np.argsort((quotas - exact)[open_strata], kind="stable")[:missing]
        quotas[open_strata[neediest]] += 1
    return quotas
