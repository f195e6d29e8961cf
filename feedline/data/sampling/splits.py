"""From a survey to the positions that train, validate and test."""

import logging
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from feedline.config.schema import Config
from feedline.data.columns.positions import pieces, values_at, where, within, without
from feedline.data.reading.combined import Joined
from feedline.data.reading.scan_result import Survey, present
from feedline.data.sampling.class_checks import check_classes
from feedline.data.sampling.split import split
from feedline.data.sampling.split_keys import split_keys
from feedline.data.sampling.views import window_starts
from feedline.data.targets.base import Target, declared_task, infer_target
from feedline.errors import FeedlineError, counted

log = logging.getLogger(__name__)
_TITLES = {"train": "training", "val": "validation", "test": "test"}


@dataclass
class Sides:
    #: For train, val and test, each in source order.
    positions: dict[str, np.ndarray]
    #: The rows that statistics may come from.
    training_rows: np.ndarray
    target: Target | None
    without_target: int
    notes: list[str]
    _targets: np.ndarray
    #: How far a sample's target lies after its position, as a window's does.
    _offset: int = 0
    #: Of windows, every row that is intact.
    _rows: np.ndarray | None = None

    @cached_property
    def readable(self) -> np.ndarray:
        """Every row that may be read."""
        if self._rows is not None:
            return self._rows
        return np.sort(np.concatenate([*self.positions.values()]))

    def stored(self, side: str) -> Iterator[np.ndarray]:
        """The side's targets in pieces, for `Target.encode`."""
        return values_at(self._targets, self.positions[side], self._offset)


def take_sides(source: Joined, survey: Survey, config: Config) -> Sides:
    bounds, field, window = survey.bounds(source), source.layout.target, config.dataset.window
    damaged = np.array(sorted(survey.damaged), np.int64)
    considered = np.broadcast_to(True, survey.count)
    if survey.chosen is not None:
        considered = np.isin(np.arange(survey.count), survey.chosen)
    labelled = considered & present(survey.targets) if field else considered

    def intact(mask: np.ndarray, span: range = range(survey.count)) -> int:
        lost = mask[within(damaged, span.start, span.stop)]
        return int(np.count_nonzero(mask[span.start : span.stop]) - lost.sum())

    if not intact(labelled, bounds["train"]):
        lack = f"with a value for {field.name}" if field and intact(considered) else "at all"
        raise FeedlineError(f"The training data has no samples {lack}. Check dataset.path.")
    target = None
    if field:
        # A quick trial has the classes of the whole, where they are known.
        stored = survey.targets[bounds["train"].start : bounds["train"].stop]
        task = declared_task(source.layout, config.dataset.task)
        target = infer_target(field, stored, list(survey.codebook.labels), config.dataset, task)

    # Damaged samples take part in the split, so that skipping one moves no other.
    taking_part = considered if window else labelled
    positions = {name: where(taking_part, bounds.get(name, range(0))) for name in _TITLES}
    notes = _divide(source, survey, positions, None if window else target, config)
    missing = intact(considered) - intact(labelled)
    notes += [f"{counted(missing, 'sample')} without a target: left out."] if missing else []
    kept = {
        name: found[~np.isin(found, damaged)] if len(damaged) else found
        for name, found in positions.items()
    }
    sides = Sides(kept, kept["train"], target, missing, notes, survey.targets)
    if window:
        is_intact = considered.copy()
        is_intact[damaged] = False
        starts = {
            name: window_starts(found, is_intact, labelled, config.dataset, name)
            for name, found in positions.items()
        }
        offset = window - 1 + config.dataset.horizon
        sides = replace(sides, positions=starts, _offset=offset, _rows=np.flatnonzero(is_intact))
    if target and target.task in ("classification", "multilabel"):
        sides.notes += check_classes(source, survey, sides, config)
    return sides


def _divide(
    source: Joined,
    survey: Survey,
    positions: dict[str, np.ndarray],
    target: Target | None,
    config: Config,
) -> list[str]:
    """Take the validation samples out of the training part, unless the data has its own."""
    asked, bounds, pool = config.split, survey.bounds(source), positions["train"]
    if "val" in bounds and (asked.folds or asked.time):
        raise FeedlineError(
            f"split.{'folds' if asked.folds else 'time'} divides the training data, but this data "
            "has a validation part of its own. Point dataset.path at the training part alone."
        )
    keys, notes = split_keys(source, bounds, config) if asked.group or asked.time else (None, [])
    if "val" not in bounds:
        strata = _strata(target, survey.targets, pool)
        own_keys = None if keys is None else keys[pool]
        validates = split(pool, strata, asked, own_keys)
        positions["val"] = pool[validates]
        positions["train"] = without(pool, validates)
        is_special = asked.folds or (asked.val and keys is not None)
        if is_special and not (len(positions["val"]) and len(positions["train"])):
            raise FeedlineError(
                "This split leaves one side empty: there are too few groups, times or samples. "
                "See split.group, split.time, split.folds and split.val."
            )
        if source.train.dates and asked.val and asked.shuffle and not asked.time:
            notes.append(
                "The split is random, so training sees the future of some validation rows. "
                f"{shlex.quote(f'split.time={source.train.dates[0]}')} validates on the latest."
            )
    for name in ("val", "test") if keys is not None and asked.group else ():
        assert keys is not None
        if shared := np.isin(keys[positions[name]], keys[positions["train"]]).sum():
            log.warning(
                f"{counted(shared, 'sample')} of the {_TITLES[name]} part that came with the data "
                "are in a group that is also trained on."
            )
    return notes


def _strata(target: Target | None, stored: np.ndarray, positions: np.ndarray) -> np.ndarray:
    if not target or target.task not in ("classification", "multilabel"):
        return np.broadcast_to(np.uint8(0), len(positions))
    strata = np.empty(len(positions), np.min_scalar_type(len(target.classes)))
    if target.task == "classification":
        for piece in pieces(len(positions)):
            strata[piece] = target.encode(stored[positions[piece]])
        return strata
    # By each sample's rarest label.
    rarity = 1 / np.maximum(target.counts(values_at(stored, positions)), 1)
    for piece in pieces(len(positions), 4096):
        strata[piece] = (target.encode(stored[positions[piece]]) * rarity).argmax(1)
    return strata
