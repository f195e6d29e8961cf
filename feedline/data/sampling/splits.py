"""From the scan's index to the samples that train, validate and test."""

import logging
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from feedline.config.schema import Config, SplitConfig
from feedline.data.columns.positions import pieces, present, within, without
from feedline.data.sampling.given_split import GivenSplit
from feedline.data.sampling.index import SampleIndex
from feedline.data.sampling.split import validation_mask
from feedline.data.sampling.split_keys import split_keys
from feedline.data.sampling.views import SampleView
from feedline.data.source import Field, Source
from feedline.data.spec import ForecastSpec
from feedline.data.targets.base import TargetCodec
from feedline.errors import FeedlineError, counted

log = logging.getLogger(__name__)
SPLIT_TITLES = {"train": "training", "val": "validation", "test": "test"}


@dataclass(frozen=True)
class Splits:
    index: SampleIndex
    view: SampleView
    #: The samples of `train`, `val` and `test`, each in the order of the source or the view.
    positions: dict[str, np.ndarray]
    #: The rows that statistics may come from.
    training_rows: np.ndarray
    #: How many rows are left out for lack of a target.
    without_target: int = 0
    notes: list[str] = field(default_factory=list)
    #: How a column gave the validation samples, if one did.
    by_column: str | None = None
    #: With `dataset.weight`, the weight of the sample at each position.
    weights: np.ndarray | None = None
    forecast: ForecastSpec | None = None
    #: For a forecast, positions x targets: the naive forecast's error in that series.
    scales: np.ndarray | None = None
    #: If the validation samples are one fold, the numbers of all folds.
    folds: list[int] = field(default_factory=list)
    #: With folds and `split.group`, the group at each position.
    groups: np.ndarray | None = None

    def readable_rows(self) -> np.ndarray:
        """Every row that a sample may need."""
        if self.view.spans_rows:
            return np.flatnonzero(self.index.is_intact())
        return np.sort(np.concatenate(list(self.positions.values())))

    def stored_targets(self, split: str) -> Iterator[np.ndarray]:
        """A split's targets in pieces, for `TargetCodec.encode`."""
        positions = self.positions[split]
        for piece in pieces(len(positions)):
            yield self.index.targets[self.view.target_rows(positions[piece])]


def check_training_samples(index: SampleIndex, target: Field | None) -> None:
    is_chosen, training = index.is_chosen(), index.parts["train"]
    if _count_intact(_is_labelled(index, target is not None), index, training):
        return
    lack = "at all"
    if target and _count_intact(is_chosen, index, range(index.count)):
        lack = f"with a value for {target.name}"
    raise FeedlineError(f"The training data has no samples {lack}. Check dataset.path.")


def split_for_training(
    sources: Mapping[str, Source],
    given: GivenSplit,
    view: SampleView,
    target: TargetCodec | None,
    config: Config,
) -> Splits:
    index = given.index
    is_chosen, is_labelled = index.is_chosen(), _is_labelled(index, target is not None)
    # Damaged rows take part in the split, so that skipping one moves no other.
    takes_part = is_chosen if view.is_ordered else is_labelled
    rows = {name: given.rows(name, takes_part) for name in SPLIT_TITLES}
    rows, groups, notes = _with_validation(rows, sources, given, view, target, config)
    notes = [*given.notes, *view.notes, *notes]
    if config.split.trains_on_all:
        rows |= {"train": np.union1d(rows["train"], rows["val"]), "val": rows["val"][:0]}
    rows["train"] = view.trainable(rows)

    everything = range(index.count)
    unlabelled = _count_intact(is_chosen, index, everything)
    unlabelled -= _count_intact(is_labelled, index, everything)
    if unlabelled and config.dataset.steps:
        notes.append(f"{counted(unlabelled, 'row')} with a blank target, which is not scored.")
    elif unlabelled:
        notes.append(f"{counted(unlabelled, 'sample')} without a target: left out.")
    positions = {name: _without_damaged(rows[name], index) for name in rows}
    training_rows = positions["train"]
    if view.spans_rows:
        is_intact = index.is_intact()
        positions = {name: view.samples(rows[name], is_intact, is_labelled, name) for name in rows}
    splits = Splits(index, view, positions, training_rows, unlabelled, notes, given.description)
    folds = given.folds or list(range(config.split.folds or 0))
    return replace(splits, folds=folds, groups=groups) if folds else splits


def split_for_inference(
    index: SampleIndex,
    view: SampleView,
    rows: np.ndarray,
    has_target: np.ndarray,
    training_rows: np.ndarray,
) -> Splits:
    """Every sample in `rows` is a test sample. MASE takes its scale from `training_rows`."""
    samples, nothing = view.samples(rows, index.is_intact(), has_target, "input"), np.arange(0)
    return Splits(index, view, {"train": nothing, "val": nothing, "test": samples}, training_rows)


def _is_labelled(index: SampleIndex, has_target: bool) -> np.ndarray:
    return index.is_chosen() & present(index.targets) if has_target else index.is_chosen()


def _count_intact(mask: np.ndarray, index: SampleIndex, span: range) -> int:
    damaged = within(np.array(sorted(index.damaged), np.int64), span.start, span.stop)
    return int(np.count_nonzero(mask[span.start : span.stop]) - mask[damaged].sum())


def _without_damaged(rows: np.ndarray, index: SampleIndex) -> np.ndarray:
    return rows[~np.isin(rows, list(index.damaged))] if index.damaged else rows


def _with_validation(
    rows: dict[str, np.ndarray],
    sources: Mapping[str, Source],
    given: GivenSplit,
    view: SampleView,
    target: TargetCodec | None,
    config: Config,
) -> tuple[dict[str, np.ndarray], np.ndarray | None, list[str]]:
    """Take the validation rows out of the training part, unless the data has its own.

    It also gives each position's group, with `split.group`, and notes.
    """
    asked, index, has_own = config.split, given.index, given.has_validation
    if view.is_ordered:
        if divided := None if has_own else view.divided(rows["train"], asked):
            return rows | divided, None, []
        asked = replace(asked, time=None)  # It has put the rows in order.
    if "val" in index.parts and (asked.folds or asked.time):
        raise FeedlineError(
            f"split.{'folds' if asked.folds else 'time'} divides the training data, but this data "
            "has a validation part of its own. Point dataset.path at the training part alone."
        )
    keys = None
    notes: list[str] = []
    if asked.group or asked.time:
        keys, notes = split_keys(sources, index.parts, config)
    if not has_own:
        pool = rows["train"]
        strata = np.broadcast_to(np.uint8(0), len(pool))
        if target and not view.is_ordered:
            strata = target.strata(index.targets, pool)
        rows = rows | _divided(pool, strata, keys, asked)
        dates = sources["train"].dates
        if dates and asked.val and asked.shuffle and not asked.time:
            notes.append(
                "The split is random, so training sees the future of some validation rows. "
                f"{shlex.quote(f'split.time={dates[0]}')} validates on the latest."
            )
    groups = keys if asked.group else None
    if groups is not None:
        _warn_of_shared_groups(rows, groups)
    return rows, groups, notes


def _divided(
    pool: np.ndarray, strata: np.ndarray, keys: np.ndarray | None, asked: SplitConfig
) -> dict[str, np.ndarray]:
    validates = validation_mask(pool, strata, asked, None if keys is None else keys[pool])
    val = pool[validates]
    train = without(pool, validates)
    needs_both = asked.folds or (asked.val and keys is not None)
    if needs_both and not (len(val) and len(train)):
        raise FeedlineError(
            "This split leaves one side empty: there are too few groups, times or samples. "
            "See split.group, split.time, split.folds and split.val."
        )
    return {"train": train, "val": val}


def _warn_of_shared_groups(rows: dict[str, np.ndarray], groups: np.ndarray) -> None:
    for name in ("val", "test"):
        if shared := np.isin(groups[rows[name]], groups[rows["train"]]).sum():
            log.warning(
                f"{counted(shared, 'sample')} of the {SPLIT_TITLES[name]} part that came with the "
                "data are in a group that is also trained on."
            )
