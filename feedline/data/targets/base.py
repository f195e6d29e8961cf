"""The task, the classes, and the way from a stored target to the one that a model is given."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from feedline.config.schema import DatasetConfig
from feedline.data.columns.positions import pieces
from feedline.data.reading.layout import Layout, with_any_boolean_case
from feedline.data.reading.scan_result import present
from feedline.data.source import Field
from feedline.data.spec import DataSpec
from feedline.data.targets.point_names import are_point_names
from feedline.errors import FeedlineError, listing
from feedline.files.listing import natural

MOST_NUMBERS_AS_CLASSES = 20
_AS_ASKED = "as dataset.task says"
_VOID = 255


@dataclass
class Target:
    name: str
    task: str
    #: Why the task is what it is.
    reason: str
    classes: list[str] = field(default_factory=list)
    #: Stored values in order, and what each becomes. Both are empty where they stay as they are.
    _stored: np.ndarray = field(default_factory=lambda: np.empty(0))
    _meaning: np.ndarray = field(default_factory=lambda: np.empty(0))
    #: The name of each number in a row of targets.
    columns: list[str] = field(default_factory=list)
    #: Each class's value in a mask, and the value that is not scored.
    mask_values: list[int] = field(default_factory=list)
    ignored: int | None = None
    #: Where each column goes in a trained run's row.
    _places: list[int] | None = None

    def encode(self, stored: np.ndarray) -> np.ndarray:
        """Class indices, values in the user's units, or 0 and 1 for each label or mask class."""
        if self.task == "classification" and stored.ndim > 1:
            stored = stored.argmax(axis=1)
        if len(self._stored):
            if not self.knows(stored).all():
                raise FeedlineError(
                    f"A sample's {self.name} is missing, or none of those that were found at "
                    "first. A source must give the same labels on each pass."
                )
            stored = self._meaning[np.searchsorted(self._stored, stored)]
        if self._places is not None:
            placed = np.zeros((len(stored), len(self.columns)))
            placed[:, self._places], stored = stored, placed
        return stored if self.task == "classification" else stored.astype(np.float32)

    def counts(self, stored: Iterable[np.ndarray]) -> list[int]:
        """How many of these samples have each class."""
        total = np.zeros(len(self.classes), np.int64)
        for some in filter(len, stored if self.classes else ()):
            if self.task == "classification":
                total += np.bincount(self.encode(some), minlength=len(total))
                continue
            for piece in pieces(len(some), 4096):
                total += self.encode(some[piece]).sum(axis=0).astype(np.int64)
        return total.tolist()

    def knows(self, stored: np.ndarray) -> np.ndarray:
        if not len(self._stored) or stored.ndim > 1:
            return np.ones(len(stored), bool)
        return self._stored.take(np.searchsorted(self._stored, stored), mode="clip") == stored

    def in_terms_of(self, trained: DataSpec) -> "Target":
        """The same target, with the class indices or the columns of a trained run."""
        classes, columns = list(trained.classes), list(trained.columns)
        if self.task == "segmentation":
            _indices(self.mask_values, trained.mask_values, "mask values")
            return replace(self, classes=classes, mask_values=list(trained.mask_values))
        if self.task == "classification":
            indices = np.array(_indices(self.classes, classes, "classes"))
            return replace(self, classes=classes, _meaning=indices[self._meaning])
        is_listed = self.task == "multilabel" and len(self._stored) > 0
        if not is_listed and len(self.columns) != len(columns):
            raise FeedlineError(
                f"The run has {len(columns) or 1} targets, but the input has "
                f"{len(self.columns) or 1}. See dataset.target."
            )
        if not is_listed and (not columns or not set(self.columns) & set(columns)):
            return self
        places = _indices(self.columns, columns, "targets")
        return replace(self, classes=classes, columns=columns, _places=places)


def declared_task(layout: Layout, asked: str) -> str:
    """The task as far as the fields tell it, before any sample is read."""
    target = layout.target
    if not target or asked != "auto":
        return asked
    if layout.images and target.kind == "numbers" and are_point_names(target.names):
        return "keypoints"
    return {"mask": "segmentation", "labels": "multilabel"}.get(target.kind, asked)


def infer_target(
    field: Field, stored: np.ndarray, labels: list[str], config: DatasetConfig, asked: str
) -> Target:
    """From the training part's targets. `labels` holds the text of each category code."""
    if (asked == "segmentation") != (field.kind == "mask"):
        raise FeedlineError(
            f"dataset.task={asked} does not fit {field.name}: masks and segmentation go together, "
            "and dataset=segmentation reads them."
        )
    if field.kind == "mask":
        return _of_masks(field, labels, config.ignore_index)
    if stored.ndim > 1:
        return _of_rows(field, stored[present(stored)], asked, config.task == "auto")
    if asked == "keypoints":
        raise FeedlineError(
            f"dataset.task=keypoints needs x and y for each point, but {field.name} is one value. "
            "dataset=mapfile reads a CSV of an image's name and its coordinates."
        )
    distinct = _distinct(stored, needs_all=field.kind != "numbers" or asked == "classification")
    if asked == "multilabel":
        reason = "some samples have several" if config.task == "auto" else _AS_ASKED
        return _of_label_lists(field, distinct, labels, reason)
    task, reason = (asked, _AS_ASKED) if asked != "auto" else _task(field, distinct)
    if task == "regression" and field.kind == "numbers":
        return Target(field.name, "regression", reason)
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


def _distinct(stored: np.ndarray, *, needs_all: bool) -> np.ndarray:
    found = np.empty(0)
    for piece in pieces(len(stored)):
        found = np.union1d(found, stored[piece][present(stored[piece])])
        if len(found) > MOST_NUMBERS_AS_CLASSES and not needs_all:
            break
    return found


def _of_rows(field: Field, stored: np.ndarray, asked: str, is_inferred: bool) -> Target:
    indices = np.arange(stored.shape[1])
    names = list(field.names) or list(map(str, indices))
    are_flags = bool(np.isin(stored, (0, 1)).all())
    if asked in ("auto", "classification") and are_flags and (stored.sum(axis=1) == 1).all():
        return Target(field.name, "classification", "it is one-hot", names, indices, indices)
    if asked == "classification":
        raise FeedlineError(f"{field.name} has several numbers per sample, and is not one-hot.")
    if asked == "multilabel" and not are_flags:
        raise FeedlineError(
            f"dataset.task=multilabel needs 0 or 1 in each column, but {field.name} holds "
            f"{stored[~np.isin(stored, (0, 1))][0]:g}."
        )
    if asked in ("auto", "multilabel") and are_flags:
        return Target(field.name, "multilabel", "each holds 0 or 1", names, columns=names)
    if asked != "keypoints":
        return Target(field.name, "regression", "it has several numbers", columns=names)
    if len(names) % 2:
        raise FeedlineError(
            f"Each point needs an x and a y, but there are {len(names)} coordinates: "
            f"{listing(names, 6)}. dataset.drop leaves a column out."
        )
    reason = "they are named as x, y pairs" if is_inferred else _AS_ASKED
    return Target(field.name, "keypoints", reason, columns=names)


def _of_label_lists(field: Field, distinct: np.ndarray, labels: list[str], reason: str) -> Target:
    if field.kind == "numbers":
        raise FeedlineError(
            f"dataset.task=multilabel needs several labels in {field.name}, or a column for "
            "each: 'dataset.target=[a,b,c]'"
        )
    separator = next((mark for mark in ",;|" if any(mark in text for text in labels)), None)
    lists = [
        {re.sub(r"""^[\s\['"]+|[\s\]'"]+$""", "", one) for one in text.split(separator)} - {""}
        for text in labels
    ]
    names = list({name for code in distinct for name in lists[int(code)]})
    names = [name for _, name in sorted(zip(_sort_keys(names), names, strict=True))]
    known, flags = _flags(lists, names)
    return Target(field.name, "multilabel", reason, names, known, flags, columns=names)


def _of_masks(field: Field, labels: list[str], ignore_index: int | str | None) -> Target:
    lists = [set(map(int, filter(None, text.split(",")))) for text in labels]
    found = set[int]().union(*lists)
    # In a black and white mask, 255 is the object.
    usual = None if found <= {0, _VOID} else _VOID
    ignored = usual if isinstance(ignore_index, str) else ignore_index
    values = sorted(value for value in found if value != ignored)
    names = [class_name(field, str(value)) for value in values]
    if values == [0, _VOID] and len(field.names) == 2:
        names = list(field.names)
    known, flags = _flags([one - {ignored} for one in lists], values)
    reason = "it is a mask" + f", in which {ignored} is not scored" * (ignored in found)
    return Target(field.name, "segmentation", reason, names, known, flags, [], values, ignored)


def _flags(lists: list[set], names: list) -> tuple[np.ndarray, np.ndarray]:
    """The codes whose lists hold only these names, and for each a flag per name."""
    index_of = {name: index for index, name in enumerate(names)}
    known = [code for code, one in enumerate(lists) if one <= index_of.keys()]
    flags = np.zeros((len(known), len(names)), bool)
    for row, code in zip(flags, known, strict=True):
        row[[index_of[name] for name in lists[code]]] = True
    return np.array(known), flags


def _indices(own: Sequence[object], trained: Sequence[object], what: str) -> list[int]:
    index_of = with_any_boolean_case({str(name): index for index, name in enumerate(trained)})
    if unknown := [name for name in own if str(name) not in index_of]:
        raise FeedlineError(
            f"The run was not trained on the {what} {listing(unknown)}. It knows "
            f"{listing(trained)}."
        )
    return [index_of[str(name)] for name in own]


def label_text(field: Field, stored: float, labels: list[str]) -> str:
    if field.kind != "numbers":
        return labels[int(stored)]
    return str(int(stored)) if stored.is_integer() else repr(stored)


def class_name(field: Field, label: str) -> str:
    is_index = label.isdecimal() and int(label) < len(field.names)
    return field.names[int(label)] if is_index else label


def _task(field: Field, distinct: np.ndarray) -> tuple[str, str]:
    if field.kind != "numbers":
        return "classification", "it holds labels"
    if (distinct != np.rint(distinct)).any():
        return "regression", "it holds fractions"
    if len(distinct) > MOST_NUMBERS_AS_CLASSES:
        return "regression", f"it holds over {MOST_NUMBERS_AS_CLASSES} different numbers"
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
