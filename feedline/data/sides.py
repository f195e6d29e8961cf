"""From a survey to the positions that train, validate and test."""

import logging
import shlex
import unicodedata
from dataclasses import dataclass

import numpy as np

from feedline.config.schema import Config
from feedline.data.joined import Joined
from feedline.data.split import split
from feedline.data.split_keys import split_keys
from feedline.data.survey import Survey, present
from feedline.data.target import Target, class_name, declared_task, infer_target, label_text
from feedline.data.windows import window_starts
from feedline.errors import FeedlineError, counted, listing

log = logging.getLogger(__name__)
_TITLES = {"train": "training", "val": "validation", "test": "test"}


@dataclass
class Sides:
    #: For train, val and test, each in source order.
    positions: dict[str, np.ndarray]
    #: The rows that statistics may come from.
    training_rows: np.ndarray
    #: Every row that may be read.
    readable: np.ndarray
    target: Target | None
    without_target: int
    notes: list[str]
    _targets: np.ndarray
    #: How far a sample's target lies after its position, as a window's does.
    _offset: int

    def stored(self, side: str) -> np.ndarray:
        """The side's targets, for `Target.encode`."""
        return self._targets[self.positions[side] + self._offset]


def take_sides(source: Joined, survey: Survey, config: Config) -> Sides:
    bounds, field = survey.bounds(source), source.layout.target
    considered = np.ones(survey.count, bool)
    if survey.chosen is not None:
        considered = np.isin(np.arange(survey.count), survey.chosen)
    intact = considered.copy()
    intact[list(survey.damaged)] = False
    labelled = considered.copy()
    if field:
        labelled &= present(survey.targets)

    def of_part(name: str, mask: np.ndarray) -> np.ndarray:
        span = bounds.get(name, range(0))
        return np.flatnonzero(mask[span.start : span.stop]) + span.start

    if not len(of_part("train", labelled & intact)):
        lack = f"with a value for {field.name}" if field and intact.any() else "at all"
        raise FeedlineError(f"The training data has no samples {lack}. Check dataset.path.")
    target = None
    if field:
        # A quick trial has the classes of the whole, where they are known.
        known = survey.targets[bounds["train"].start : bounds["train"].stop]
        known = known[present(known)]
        task = declared_task(source.layout, config.dataset.task)
        target = infer_target(field, known, list(survey.codebook.labels), config.dataset, task)

    # Damaged samples take part in the split, so that skipping one moves no other.
    window = config.dataset.window
    positions = {name: of_part(name, considered if window else labelled) for name in _TITLES}
    notes = _divide(source, survey, positions, None if window else target, config)
    training_rows = positions["train"][intact[positions["train"]]]
    for name, found in positions.items():
        if window:
            positions[name] = window_starts(found, intact, labelled, config.dataset, name)
        else:
            positions[name] = found[intact[found]]

    readable = np.flatnonzero(intact) if window else np.sort(np.concatenate([*positions.values()]))
    missing = int((intact & ~labelled).sum())
    notes += [f"{counted(missing, 'sample')} without a target: left out."] if missing else []
    offset = window - 1 + config.dataset.horizon if window else 0
    if target and target.task in ("classification", "multilabel"):
        _warn_of_look_alikes(target.classes)
        notes += _check_classes(source, survey, target, positions, offset, config)
    return Sides(positions, training_rows, readable, target, missing, notes, survey.targets, offset)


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
        positions["train"], positions["val"] = split(pool, strata, asked, own_keys)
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
    if target and target.task == "classification":
        return target.encode(stored[positions])
    if target and target.task == "multilabel":
        # By each sample's rarest label.
        rarity = 1 / np.maximum(target.counts(stored[positions]), 1)
        pieces = np.array_split(positions, len(positions) // 4096 + 1)
        return np.concatenate([(target.encode(stored[one]) * rarity).argmax(1) for one in pieces])
    return np.zeros(len(positions), np.int8)


def _check_classes(
    source: Joined,
    survey: Survey,
    target: Target,
    positions: dict[str, np.ndarray],
    offset: int,
    config: Config,
) -> list[str]:
    field, labels, notes = source.layout.target, list(survey.codebook.labels), []
    assert field
    for name in ("val", "test"):
        stored = survey.targets[positions[name] + offset]
        known = target.knows(stored)
        if config.dataset.limit:
            positions[name] = positions[name][known]
        elif not known.all():
            texts = [
                label_text(field, value, labels) for value in np.unique(stored[~known]).tolist()
            ]
            raise FeedlineError(
                f"The {_TITLES[name]} data has classes that the training data lacks: "
                f"{listing([class_name(field, text) for text in texts])}. The training classes are "
                f"{listing(target.classes)}. Add training samples, or remove these."
            )
    counts = target.counts(survey.targets[positions["train"] + offset])
    absent = [name for name, count in zip(target.classes, counts, strict=True) if not count]
    if target.task == "multilabel":
        return [f"No training sample has the label {listing(absent)}."] if absent else []
    if absent and not config.dataset.limit and survey.targets.ndim == 1:
        if config.split.time or (config.split.group and not survey.damaged):
            log.warning(f"In this split, no training sample has the class {listing(absent)}.")
        elif not config.split.shuffle:
            raise FeedlineError(
                f"No training sample has the class {listing(absent)}: the last samples validate, "
                "and it occurs only there. Use split.shuffle=true, or a smaller split.val."
            )
        else:
            raise FeedlineError(
                f"Skipping damaged samples leaves none to train on for the class "
                f"{listing(absent)}. Mend or remove that class. The first:\n  "
                f"{min(survey.damaged.items())[1]}"
            )
    if sum(bool(set(name) & set(",;|")) for name in target.classes) > len(target.classes) / 3:
        notes.append("If these classes are lists of labels, set dataset.task=multilabel.")
    if len(target.classes) > 20 and len(target.classes) > len(positions["train"]) / 2:
        notes.append(
            f"Most of the {len(target.classes):,} classes have a single sample. "
            "Is dataset.target the right one?"
        )
    return notes


def _warn_of_look_alikes(classes: list[str]) -> None:
    by_letters: dict[str, list[str]] = {}
    for name in classes:
        letters = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        by_letters.setdefault("".join(letters.split()), []).append(name)
    if alike := [
        " and ".join(names) for key, names in by_letters.items() if len(names) > 1 < len(key)
    ]:
        log.warning(
            f"These are trained as different classes, but look like one: {listing(alike, 5)}."
        )
