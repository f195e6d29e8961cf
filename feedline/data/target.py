"""The task, the classes, and the way from a stored target to the one that a model is given."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from feedline.data.packing import with_any_boolean_case
from feedline.data.paths import natural
from feedline.data.source import Field
from feedline.errors import FeedlineError, listing

Task = Literal["classification", "regression"]
MOST_NUMBERS_AS_CLASSES = 20


@dataclass
class Target:
    name: str
    task: Task
    #: Why the task is what it is.
    reason: str
    classes: list[str]
    #: Stored values in order, and what each becomes. Both are empty where they stay as they are.
    _stored: np.ndarray
    _meaning: np.ndarray

    def encode(self, stored: np.ndarray) -> np.ndarray:
        """Class indices, or values in the user's units."""
        if self.task == "classification" and stored.ndim > 1:
            stored = stored.argmax(axis=1)
        if not len(self._stored):
            return stored.astype(np.float32)
        if not self.knows(stored).all():
            raise FeedlineError(
                f"A sample's {self.name} is missing, or none of those that were found at first. "
                "A source must give the same labels on each pass."
            )
        return self._meaning[np.searchsorted(self._stored, stored)]

    def in_terms_of(self, classes: Sequence[str]) -> "Target":
        """The same target, with the class indices of a trained run."""
        index_of = with_any_boolean_case({name: index for index, name in enumerate(classes)})
        if unknown := [name for name in self.classes if name not in index_of]:
            raise FeedlineError(
                f"The run was not trained on the classes {listing(unknown)}. It knows "
                f"{listing(classes)}."
            )
        if not self.classes:
            return self
        indices = np.array([index_of[name] for name in self.classes])
        return replace(self, classes=list(classes), _meaning=indices[self._meaning])

    def knows(self, stored: np.ndarray) -> np.ndarray:
        if not len(self._stored) or stored.ndim > 1:
            return np.ones(len(stored), bool)
        return self._stored.take(np.searchsorted(self._stored, stored), mode="clip") == stored


def infer_target(field: Field, stored: np.ndarray, labels: list[str], asked: str) -> Target:
    """From the training part's targets. `labels` holds the text of each category code."""
    nothing = np.empty(0)
    if stored.ndim > 1:
        is_one_hot = bool(np.isin(stored, (0, 1)).all() and (stored.sum(axis=1) == 1).all())
        if asked != "regression" and is_one_hot:
            indices = np.arange(stored.shape[1])
            names = list(map(str, indices))
            return Target(field.name, "classification", "it is one-hot", names, indices, indices)
        if asked == "classification":
            raise FeedlineError(f"{field.name} has several numbers per sample, and is not one-hot.")
        return Target(field.name, "regression", "it has several numbers", [], nothing, nothing)
    distinct = np.unique(stored)
    task, reason = (asked, "as dataset.task says") if asked != "auto" else _task(field, distinct)
    if task == "regression" and field.kind == "numbers":
        return Target(field.name, "regression", reason, [], nothing, nothing)
    if task == "regression":
        codes = np.array([code for code, label in enumerate(labels) if label])
        if text := [labels[code] for code in codes if _number(labels[code]) is None]:
            raise FeedlineError(
                f"dataset.task=regression needs numbers, but {field.name} holds {listing(text, 5)}."
            )
        values = np.array([_number(labels[code]) for code in codes], np.float32)
        return Target(field.name, "regression", reason, [], codes, values)
    names = [label_text(field, value, labels) for value in distinct.tolist()]
    order = sorted(range(len(names)), key=_sort_keys(names).__getitem__)
    classes = [class_name(field, names[index]) for index in order]
    return Target(field.name, "classification", reason, classes, distinct, np.argsort(order))


def label_text(field: Field, stored: float, labels: list[str]) -> str:
    if field.kind == "categories":
        return labels[int(stored)]
    return str(int(stored)) if stored.is_integer() else repr(stored)


def class_name(field: Field, label: str) -> str:
    is_index = label.isdecimal() and int(label) < len(field.names)
    return field.names[int(label)] if is_index else label


def _task(field: Field, distinct: np.ndarray) -> tuple[str, str]:
    if field.kind == "categories":
        return "classification", "it holds labels"
    if (distinct != np.rint(distinct)).any():
        return "regression", "it holds fractions"
    if len(distinct) > MOST_NUMBERS_AS_CLASSES:
        return "regression", f"it holds {len(distinct):,} different numbers"
    return "classification", f"it holds only {len(distinct)} different whole numbers"


def _sort_keys(names: list[str]) -> list:
    numbers = [_number(name) for name in names]
    if None in numbers:
        return [natural(name) for name in names]
    return list(zip(numbers, names, strict=True))


def _number(text: str) -> float | None:
    try:
        return value if math.isfinite(value := float(text)) and "_" not in text else None
    except ValueError:
        return None
