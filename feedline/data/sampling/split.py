"""Which samples validate. It depends on the positions, their labels and `split.*` alone."""

import numpy as np

from feedline.config.schema import SplitConfig
from feedline.data.columns.positions import pieces
from feedline.errors import FeedlineError
from feedline.runtime.randomness import hashed, key

_MOST_STRATA = 10_000
_MOST_BINS = 2**18


def split(
    positions: np.ndarray, strata: np.ndarray, config: SplitConfig, keys: np.ndarray | None = None
) -> np.ndarray:
    """Which of the positions validate.

    `keys` has each position's group for `split.group`, or its time for `split.time`.
    """
    if config.folds:
        groups = positions if keys is None else keys
        return _dealt(groups, strata, [1] * config.folds, config.seed) == config.fold
    count = validation_count(len(positions), config)
    if not config.shuffle or not count:
        return np.repeat([False, True], [len(positions) - count, count])
    if keys is None:
        return choose(positions, strata, count, config.seed)
    if config.time:
        return _latest(keys, count)
    return _dealt(keys, strata, [len(positions) - count, count], config.seed) == 1


def _latest(times: np.ndarray, count: int) -> np.ndarray:
    """About `count` rows. Those of one moment stay together, and those without a time train."""
    moments, sizes = np.unique(times[~np.isnan(times)], return_counts=True)
    if len(moments) < 2:
        return np.zeros(len(times), bool)
    from_each_on = np.cumsum(sizes[::-1])[::-1]
    return times >= moments[1 + np.abs(from_each_on[1:] - count).argmin()]


def _dealt(groups: np.ndarray, strata: np.ndarray, shares: list[int], seed: int) -> np.ndarray:
    """Each sample's pile. Stratum by stratum, a group goes to the pile that is furthest behind.

    A stratum's only group goes to none, -1, so that its class is always trained on.
    """
    names, group_of, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    stratum_of = _leading_strata(group_of, strata)
    order = np.lexsort((hashed(key("split", seed), names), stratum_of))
    is_first = np.diff(stratum_of[order], prepend=-1) != 0
    is_alone = is_first & np.append(is_first[1:], True)
    order, is_first = order[~is_alone], is_first[~is_alone]
    piles = np.full(len(names), -1)
    if len(set(shares)) == 1 and len(names) == len(groups):
        piles[order] = np.arange(len(order)) % len(shares)
        return piles[group_of]
    filled, previous = [0] * len(shares), -1
    is_second = np.roll(is_first, 1).tolist()
    for group, size, must_differ in zip(order, sizes[order].tolist(), is_second, strict=True):
        # A stratum's first two part, lest a class only validate. The larger pile may take both.
        may_repeat = not must_differ or shares[previous] > min(shares)
        choices = [at for at in range(len(shares)) if at != previous or may_repeat]
        behind = [((filled[at] + size / 2) / shares[at], at) for at in choices]
        piles[group] = previous = min(behind)[1]
        filled[previous] += size
    return piles[group_of]


def _leading_strata(group_of: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """For each group, the stratum of which it holds the largest share."""
    strata = strata.astype(np.int64)
    totals = np.bincount(strata)
    pairs, counts = np.unique(group_of * len(totals) + strata, return_counts=True)
    groups, their_strata = np.divmod(pairs, len(totals))
    order = np.lexsort((counts / totals[their_strata], groups))
    return their_strata[order][np.diff(groups[order], append=-1) != 0]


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
    width = int(strata.max(initial=0)) + 1
    sizes = np.sum([np.bincount(strata[one], minlength=width) for one in pieces(len(strata))], 0)
    quotas, occurs = np.zeros(width, np.int64), sizes > 0
    sizes = sizes[occurs]
    if at_least_one:
        floor = int(count >= len(sizes))
        spare = sizes - floor
        quotas[occurs] = floor + _apportion(spare, spare, count - floor * len(sizes))
    else:
        quotas[occurs] = _apportion(sizes, sizes - 1, count)
    return _lowest_draws(key("split", seed), positions, strata, quotas)


def _lowest_draws(
    base: int, positions: np.ndarray, strata: np.ndarray, quotas: np.ndarray
) -> np.ndarray:
    """A mask of each stratum's lowest hashes. Only the bin in which its quota ends is sorted."""
    bins = max(min(len(positions), _MOST_BINS) // len(quotas), 1)

    def bin_of(piece: slice) -> np.ndarray:
        return (hashed(base, positions[piece]) >> np.uint64(32)).astype(np.int64) * bins >> 32

    tally = np.zeros(len(quotas) * bins, np.int64)
    for piece in pieces(len(positions)):
        cells = strata[piece].astype(np.int64) * bins + bin_of(piece)
        tally += np.bincount(cells, minlength=len(tally))
    by_stratum = tally.reshape(-1, bins)
    is_full = by_stratum.cumsum(axis=1) <= quotas[:, None]
    last_bin, lacking = is_full.sum(axis=1), quotas - (by_stratum * is_full).sum(axis=1)
    chosen, found = np.empty(len(positions), bool), []
    for piece in pieces(len(positions)):
        beyond = bin_of(piece) - last_bin[strata[piece]]
        chosen[piece] = beyond < 0
        found.append(np.flatnonzero(beyond == 0) + piece.start)
    edge = np.concatenate(found)
    edge = edge[np.lexsort((hashed(base, positions[edge]), strata[edge]))]
    rank = np.arange(len(edge)) - np.searchsorted(strata[edge], strata[edge])
    chosen[edge[rank < lacking[strata[edge]]]] = True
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
