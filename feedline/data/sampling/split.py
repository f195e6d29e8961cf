"""Divides the samples between the training split and the validation split.

The result depends only on the samples' positions, their strata and the `split.*` settings. A
stratum is a set of samples, usually a class, that should have the same share in both splits.
"""

import numpy as np

from feedline.config.schema import SplitConfig
from feedline.data.columns.positions import pieces
from feedline.errors import FeedlineError
from feedline.runtime.randomness import hashed, key

# A target with more distinct values than this is taken for a number, and is not stratified.
_MAX_STRATA = 10_000
# The most cells in the histogram of `_lowest_hashes`, over all strata.
_MAX_BINS = 2**18
_NO_FOLD = -1
_NO_TARGET = -1


def validation_mask(
    positions: np.ndarray, strata: np.ndarray, config: SplitConfig, keys: np.ndarray | None = None
) -> np.ndarray:
    """A mask that is true for the positions in the validation split.

    `keys` has each position's group for `split.group`, or its time for `split.time`.
    """
    if config.folds:
        groups = positions if keys is None else keys
        equal_weights = [1] * config.folds
        return _assign_folds(groups, strata, equal_weights, config.seed) == config.first_fold
    val_count = validation_count(len(positions), config)
    train_count = len(positions) - val_count
    if not config.shuffle or val_count == 0:
        return np.repeat([False, True], [train_count, val_count])
    if keys is None:
        return stratified_sample(positions, strata, val_count, config.seed)
    if config.time:
        return latest(keys, val_count)
    # A split by group has two folds of unequal size: fold 0 trains and fold 1 validates.
    return _assign_folds(keys, strata, [train_count, val_count], config.seed) == 1


def validation_count(total: int, config: SplitConfig) -> int:
    """How many of `total` samples validate. `split.val` is a share below 1, and else a count."""
    if config.val == 0:
        return 0
    if config.val < 1:
        count = max(round(config.val * total), 1)
        return min(count, total - 1)
    if config.val >= total:
        raise FeedlineError(
            f"split.val={config.val} leaves none of the {total:,} samples to train on. "
            "Give a smaller count, or a share such as 0.2."
        )
    return int(config.val)


def strata_of(targets: np.ndarray | None, positions: np.ndarray) -> np.ndarray:
    """Each position's stratum, for targets whose task is not known yet; -1 without a target.

    Targets that look like classes get a stratum for each value. Others all share stratum 0.
    """
    if targets is None or targets.ndim > 1:
        return np.zeros(len(positions), np.int32)
    values = targets[positions]
    distinct_values, strata = np.unique(values, return_inverse=True)
    looks_like_classes = len(distinct_values) <= min(_MAX_STRATA, len(values) / 2)
    if not looks_like_classes:
        strata = np.zeros_like(strata)
    return np.where(np.isnan(values), _NO_TARGET, strata)


def stratified_sample(
    positions: np.ndarray, strata: np.ndarray, count: int, seed: int, *, at_least_one: bool = False
) -> np.ndarray:
    """A mask of `count` random positions, to which each stratum adds in proportion to its size.

    Every stratum keeps one position unchosen or, with `at_least_one`, has one chosen.
    """
    all_sizes = _stratum_sizes(strata)
    occurs = all_sizes > 0
    sizes = all_sizes[occurs]
    quotas = np.zeros(len(all_sizes), np.int64)
    if at_least_one:
        guaranteed = 1 if count >= len(sizes) else 0
        spare_sizes = sizes - guaranteed
        spare_count = count - guaranteed * len(sizes)
        quotas[occurs] = guaranteed + _apportion(spare_count, spare_sizes, limits=spare_sizes)
    else:
        quotas[occurs] = _apportion(count, sizes, limits=sizes - 1)
    return _lowest_hashes(key("split", seed), positions, strata, quotas)


def _stratum_sizes(strata: np.ndarray) -> np.ndarray:
    """`np.bincount(strata)`, piece by piece, because bincount copies its input as int64."""
    stratum_count = int(strata.max(initial=0)) + 1
    sizes = np.zeros(stratum_count, np.int64)
    for piece in pieces(len(strata)):
        sizes += np.bincount(strata[piece], minlength=stratum_count)
    return sizes


def _apportion(count: int, sizes: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Divide `count` in proportion to `sizes` by the largest remainder method, within `limits`."""
    count = min(count, int(limits.sum()))
    exact_quotas = sizes * count / max(sizes.sum(), 1)
    quotas = np.minimum(exact_quotas.astype(np.int64), limits)
    while quotas.sum() < count:
        missing = count - int(quotas.sum())
        below_limit = np.flatnonzero(quotas < limits)
        surplus = (quotas - exact_quotas)[below_limit]
        furthest_behind = np.argsort(surplus, kind="stable")[:missing]
        quotas[below_limit[furthest_behind]] += 1
    return quotas


def _lowest_hashes(
    hash_key: int, positions: np.ndarray, strata: np.ndarray, quotas: np.ndarray
) -> np.ndarray:
    """A mask of the `quotas[s]` positions with the lowest hashes in each stratum `s`.

    Sorting all hashes would take much time and memory. So a histogram finds each stratum's
    boundary bin, in which its quota runs out, and only the hashes in that bin are sorted.
    """
    bin_count = max(min(len(positions), _MAX_BINS) // len(quotas), 1)

    def bins_of(piece: slice) -> np.ndarray:
        """The top 32 bits of each hash, scaled to the range of the bins."""
        top_bits = hashed(hash_key, positions[piece]) >> np.uint64(32)
        return (top_bits.astype(np.int64) * bin_count) >> 32

    flat_histogram = np.zeros(len(quotas) * bin_count, np.int64)
    for piece in pieces(len(positions)):
        cells = strata[piece].astype(np.int64) * bin_count + bins_of(piece)
        flat_histogram += np.bincount(cells, minlength=len(flat_histogram))
    histogram = flat_histogram.reshape(len(quotas), bin_count)
    fits_in_quota = histogram.cumsum(axis=1) <= quotas[:, None]
    boundary_bins = fits_in_quota.sum(axis=1)
    remaining_quotas = quotas - histogram.sum(axis=1, where=fits_in_quota)

    # Every position below its stratum's boundary bin is chosen.
    chosen = np.empty(len(positions), bool)
    boundary_pieces = []
    for piece in pieces(len(positions)):
        bins_past_boundary = bins_of(piece) - boundary_bins[strata[piece]]
        chosen[piece] = bins_past_boundary < 0
        boundary_pieces.append(np.flatnonzero(bins_past_boundary == 0) + piece.start)

    # The lowest hashes in the boundary bin fill the rest of the quota.
    candidates = np.concatenate(boundary_pieces)
    candidate_hashes = hashed(hash_key, positions[candidates])
    candidates = candidates[np.lexsort((candidate_hashes, strata[candidates]))]
    candidate_strata = strata[candidates]
    stratum_starts = np.searchsorted(candidate_strata, candidate_strata)
    rank_in_stratum = np.arange(len(candidates)) - stratum_starts
    chosen[candidates[rank_in_stratum < remaining_quotas[candidate_strata]]] = True
    return chosen


def latest(times: np.ndarray, count: int) -> np.ndarray:
    """A mask of about `count` rows with the latest times.

    Rows with equal times stay together, and rows without a time are never chosen.
    """
    distinct_times, row_counts = np.unique(times[~np.isnan(times)], return_counts=True)
    if len(distinct_times) < 2:
        return np.zeros(len(times), bool)
    rows_from_each_time = np.cumsum(row_counts[::-1])[::-1]
    # The earliest time cannot be the cutoff, because that would leave nothing to train on.
    cutoffs = distinct_times[1:]
    misses = np.abs(rows_from_each_time[1:] - count)
    return times >= cutoffs[misses.argmin()]


def _assign_folds(
    groups: np.ndarray, strata: np.ndarray, weights: list[int], seed: int
) -> np.ndarray:
    """Each sample's fold. A group stays in one fold, and the folds' sizes follow `weights`.

    The groups are assigned stratum by stratum, in a random order within each. A stratum's only
    group gets no fold, so that its class is always trained on.
    """
    group_ids, group_of_sample, group_sizes = np.unique(
        groups, return_inverse=True, return_counts=True
    )
    stratum_of_group = _leading_strata(group_of_sample, strata)
    order = np.lexsort((hashed(key("split", seed), group_ids), stratum_of_group))
    starts_stratum = np.diff(stratum_of_group[order], prepend=-1) != 0
    ends_stratum = np.append(starts_stratum[1:], True)
    is_only_group = starts_stratum & ends_stratum
    order = order[~is_only_group]
    starts_stratum = starts_stratum[~is_only_group]

    fold_of_group = np.full(len(group_ids), _NO_FOLD)
    has_equal_folds = len(set(weights)) == 1
    has_single_samples = len(group_ids) == len(groups)
    if has_equal_folds and has_single_samples:
        fold_of_group[order] = np.arange(len(order)) % len(weights)
    else:
        fold_of_group[order] = _fill_folds(group_sizes[order], starts_stratum, weights)
    return fold_of_group[group_of_sample]


def _fill_folds(
    group_sizes: np.ndarray, starts_stratum: np.ndarray, weights: list[int]
) -> list[int]:
    """A fold for each group in turn: the one that is emptiest in relation to its weight."""
    is_second_in_stratum = np.roll(starts_stratum, 1)
    fold_sizes = [0] * len(weights)
    folds = []
    previous_fold = _NO_FOLD
    for size, is_second in zip(group_sizes.tolist(), is_second_in_stratum.tolist(), strict=True):
        # A stratum's first two groups go to different folds, so that no class is only validated.
        # A fold that is larger than another may take both.
        may_repeat = not is_second or weights[previous_fold] > min(weights)
        fullness_and_fold = [
            ((fold_sizes[fold] + size / 2) / weights[fold], fold)
            for fold in range(len(weights))
            if fold != previous_fold or may_repeat
        ]
        _, emptiest_fold = min(fullness_and_fold)
        folds.append(emptiest_fold)
        fold_sizes[emptiest_fold] += size
        previous_fold = emptiest_fold
    return folds


def _leading_strata(group_of_sample: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """For each group, the stratum of which it holds the largest share."""
    strata = strata.astype(np.int64)
    stratum_sizes = np.bincount(strata)
    # Each (group, stratum) pair is packed into one integer, so that np.unique can count them.
    packed_pairs = group_of_sample * len(stratum_sizes) + strata
    distinct_pairs, pair_sizes = np.unique(packed_pairs, return_counts=True)
    pair_groups, pair_strata = np.divmod(distinct_pairs, len(stratum_sizes))
    shares = pair_sizes / stratum_sizes[pair_strata]
    # In this order, the last pair of each group has its largest share.
    order = np.lexsort((shares, pair_groups))
    is_last_of_group = np.diff(pair_groups[order], append=-1) != 0
    return pair_strata[order][is_last_of_group]
