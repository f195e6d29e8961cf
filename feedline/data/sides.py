"""From a survey to the positions that train, validate and test."""

import logging
import unicodedata
from dataclasses import dataclass

import numpy as np

from feedline.config.schema import Config
from feedline.data.joined import Joined
from feedline.data.split import split
from feedline.data.survey import Survey, present
from feedline.data.target import Target, class_name, infer_target, label_text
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
        target = infer_target(field, known, list(survey.codebook.labels), config.dataset.task)

    # Damaged samples take part in the split, so that skipping one moves no other.
    window = config.dataset.window
    positions = {name: of_part(name, considered if window else labelled) for name in _TITLES}
    if "val" not in bounds:
        by_class = target is not None and target.task == "classification" and not window
        strata = np.zeros(len(positions["train"]), np.int8)
        if target and by_class:
            strata = target.encode(survey.targets[positions["train"]])
        positions["train"], positions["val"] = split(positions["train"], strata, config.split)
    training_rows = positions["train"][intact[positions["train"]]]
    for name, found in positions.items():
        if window:
            positions[name] = window_starts(found, intact, labelled, config.dataset, name)
        else:
            positions[name] = found[intact[found]]

    readable = np.flatnonzero(intact) if window else np.sort(np.concatenate([*positions.values()]))
    missing = int((intact & ~labelled).sum())
    notes = [f"{counted(missing, 'sample')} without a target: left out."] if missing else []
    if target and target.task == "classification":
        offset = window - 1 + config.dataset.horizon if window else 0
        _warn_of_look_alikes(target.classes)
        notes += _check_classes(source, survey, target, positions, offset, config)
    return Sides(positions, training_rows, readable, target, missing, notes)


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
    trained = np.unique(target.encode(survey.targets[positions["train"] + offset]))
    absent = [target.classes[index] for index in np.setdiff1d(range(len(target.classes)), trained)]
    if absent and not config.dataset.limit and survey.targets.ndim == 1:
        if not config.split.shuffle:
            raise FeedlineError(
                f"No training sample has the class {listing(absent)}: the last samples validate, "
                "and it occurs only there. Use split.shuffle=true, or a smaller split.val."
            )
        raise FeedlineError(
            f"Skipping damaged samples leaves none to train on for the class {listing(absent)}. "
            f"Mend or remove that class. The first:\n  {min(survey.damaged.items())[1]}"
        )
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
