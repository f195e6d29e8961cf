"""What a split must hold for its classes, and what looks wrong about them."""

import logging
import unicodedata
from typing import TYPE_CHECKING

import numpy as np

from feedline.config.schema import Config
from feedline.data.reading.combined import Joined
from feedline.data.reading.scan_result import Survey
from feedline.data.targets.base import class_name, label_text
from feedline.errors import FeedlineError, listing

if TYPE_CHECKING:
    from feedline.data.sampling.splits import Sides

log = logging.getLogger(__name__)


def check_classes(source: Joined, survey: Survey, sides: "Sides", config: Config) -> list[str]:
    """Gives notes. A quick trial loses the samples whose classes it does not train on."""
    field, labels, notes = source.layout.target, list(survey.codebook.labels), []
    target, positions = sides.target, sides.positions
    assert field and target
    _warn_of_look_alikes(target.classes)
    for name, title in (("val", "validation"), ("test", "test")):
        known = np.concatenate(list(map(target.knows, sides.stored(name))))
        if config.dataset.limit:
            positions[name] = positions[name][known]
        elif not known.all():
            stored = np.concatenate(list(sides.stored(name)))
            texts = [
                label_text(field, value, labels) for value in np.unique(stored[~known]).tolist()
            ]
            raise FeedlineError(
                f"The {title} data has classes that the training data lacks: "
                f"{listing([class_name(field, text) for text in texts])}. The training classes are "
                f"{listing(target.classes)}. Add training samples, or remove these."
            )
    counts = target.counts(sides.stored("train"))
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
    lone = [name for name, count in zip(target.classes, counts, strict=True) if count == 1]
    if lone and np.median(counts) >= 5 and not config.dataset.limit:
        log.warning(
            f"Only one training sample has the class {listing(lone, 5)}. If it is a typing mistake "
            "or a row of totals, mend or remove it."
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
