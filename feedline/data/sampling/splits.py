"""From the scan's index to the samples that train, validate and test."""

import logging
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from feedline.config.schema import Config, SplitConfig
from feedline.data.columns.positions import present, values_at, where, within, without
from feedline.data.sampling.index import SampleIndex
from feedline.data.sampling.split import validation_mask
from feedline.data.sampling.split_keys import split_keys
from feedline.data.sampling.views import SampleView
from feedline.data.source import Field, Source
from feedline.data.targets.base import TargetCodec
from feedline.errors import FeedlineError, counted

log = logging.getLogger(__name__)
SPLIT_TITLES = {"train": "training", "val": "validation", "test": "test"}


@dataclass(frozen=True)
class Splits:
    index: SampleIndex
    view: SampleView
    #: The samples of `train`, `val` and `test`, each in source order.
    positions: dict[str, np.ndarray]
    #: The rows that statistics may come from.
    training_rows: np.ndarray
    #: How many rows are left out for lack of a target.
    without_target: int = 0
    notes: list[str] = field(default_factory=list)

    def readable_rows(self) -> np.ndarray:
        """Every row that a sample may need."""
        if self.view.spans_rows:
            return np.flatnonzero(self.index.is_intact())
        return np.sort(np.concatenate(list(self.positions.values())))

    def stored_targets(self, split: str) -> Iterator[np.ndarray]:
        """A split's targets in pieces, for `TargetCodec.encode`."""
        return values_at(self.index.targets, self.positions[split], self.view.target_offset)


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
    index: SampleIndex,
    view: SampleView,
    target: TargetCodec | None,
    config: Config,
) -> Splits:
    is_chosen, is_labelled = index.is_chosen(), _is_labelled(index, target is not None)
    # Damaged rows take part in the split, so that skipping one moves no other.
    takes_part = is_chosen if view.is_ordered else is_labelled
    rows = {name: where(takes_part, index.parts.get(name, range(0))) for name in SPLIT_TITLES}
    stratify_by = None if view.is_ordered else target
    rows, notes = _with_validation(rows, sources, index, stratify_by, config)

    everything = range(index.count)
    unlabelled = _count_intact(is_chosen, index, everything)
    unlabelled -= _count_intact(is_labelled, index, everything)
    if unlabelled:
        notes.append(f"{counted(unlabelled, 'sample')} without a target: left out.")
    positions = {name: _without_damaged(rows[name], index) for name in rows}
    training_rows = positions["train"]
    if view.spans_rows:
        is_intact = index.is_intact()
        positions = {name: view.samples(rows[name], is_intact, is_labelled, name) for name in rows}
    return Splits(index, view, positions, training_rows, unlabelled, notes)


def split_for_inference(
    index: SampleIndex, view: SampleView, parts: list[str], has_target: np.ndarray
) -> Splits:
    """Every sample of these parts is a test sample."""
    is_intact, nothing = index.is_intact(), np.arange(0)
    spans = [index.parts[part] for part in parts]
    samples = [
        view.samples(np.arange(span.start, span.stop), is_intact, has_target, "input")
        for span in spans
    ]
    positions = {"train": nothing, "val": nothing, "test": np.concatenate(samples)}
    return Splits(index, view, positions, nothing)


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
    index: SampleIndex,
    stratify_by: TargetCodec | None,
    config: Config,
) -> tuple[dict[str, np.ndarray], list[str]]:
    """Take the validation rows out of the training part, unless the data has its own."""
    asked, has_own = config.split, "val" in index.parts
    if has_own and (asked.folds or asked.time):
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
        if stratify_by:
            strata = stratify_by.strata(index.targets, pool)
        rows = rows | _divided(pool, strata, keys, asked)
        dates = sources["train"].dates
        if dates and asked.val and asked.shuffle and not asked.time:
            notes.append(
                "The split is random, so training sees the future of some validation rows. "
                f"{shlex.quote(f'split.time={dates[0]}')} validates on the latest."
            )
    if asked.group and keys is not None:
        _warn_of_shared_groups(rows, keys)
    return rows, notes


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
