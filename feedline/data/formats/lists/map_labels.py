"""Gathers a map file's lines into arrays, and works out what kind of target their labels are."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline.data.formats.images.packed_paths import PackedPaths
from feedline.data.formats.lists.label_types import typed_labels
from feedline.data.formats.lists.map_lines import Line
from feedline.data.formats.tables.cells import MISSING, are_missing, are_numbers, flags, to_numbers
from feedline.data.source import Field
from feedline.errors import FeedlineError, listing

_BETWEEN_CELLS = "\x1f"
_AT_ONCE = 2**13


@dataclass
class Listed:
    """One part's lines."""

    file: Path
    #: Of the label columns.
    names: Sequence[str]
    #: Whether a comma can only stand between two labels.
    lists_labels: bool
    paths: PackedPaths = field(default_factory=PackedPaths)
    _pieces: dict[str, list[Any]] = field(default_factory=dict)

    def add(self, lines: Iterable[Line]) -> None:
        waiting = iter(lines)
        while some := list(islice(waiting, _AT_ONCE)):
            self.paths.extend(line.path for line in some)
            arrays = {
                "numbers": pa.array([line.number for line in some], pa.uint32()),
                "labels": pa.array([_BETWEEN_CELLS.join(line.labels) for line in some]),
            }
            if some[0].of_split is not None:
                arrays["of_split"] = pa.array([line.of_split for line in some])
            for name, array in arrays.items():
                self._pieces.setdefault(name, []).append(array)

    def __getitem__(self, name: str) -> Any:
        if len(self._pieces[name]) > 1:
            self._pieces[name] = [pa.concat_arrays(self._pieces[name])]
        return self._pieces[name][0]

    @property
    def of_split(self) -> Any:
        """Missing throughout where this part's file lacks the column."""
        has_column = "of_split" in self._pieces
        return self["of_split"] if has_column else pa.nulls(len(self.paths), pa.string())

    def place(self, index: int) -> str:
        return f"{self.file}, line {self['numbers'][int(index)].as_py():,}"


def targets_of(parts: dict[str, Listed], task: str) -> dict[str, tuple[Any, Field | None]]:
    """Each part's labels, and their field where it is not the usual one."""

    def any_has(pattern: str) -> bool:
        return any(_matching(one["labels"], pattern).any() for one in parts.values())

    has_columns = any(len(one.names) > 1 for one in parts.values())
    if has_columns or task == "keypoints" or (task == "regression" and any_has(r"\s")):
        return {part: _rows(one) for part, one in parts.items()}
    if task == "multilabel" or (task != "classification" and any_has(",")):
        for one in parts.values() if task != "multilabel" else ():
            _check_commas(one, task)
        return {
            part: (one["labels"], Field("label", "labels", "target")) for part, one in parts.items()
        }
    typed = typed_labels({part: one["labels"] for part, one in parts.items()})
    return {part: (labels, None) for part, labels in typed.items()}


def _check_commas(listed: Listed, task: str) -> None:
    labels = listed["labels"]
    has_comma = _matching(labels, ",")
    may_be_numbers = not listed.lists_labels and are_numbers(labels, "comma")[has_comma].all()
    # A class such as `tench, Tinca tinca` shares no part of its name with another.
    parts = [set(re.split(r"\s*,\s*", text)) for text in labels.unique().to_pylist()]
    may_be_names = not listed.lists_labels and sum(map(len, parts)) == len(set().union(*parts))
    if not has_comma.any():
        return
    if task != "auto" or may_be_numbers or may_be_names:
        first = int(has_comma.argmax())
        raise FeedlineError(
            f"{listed.place(first)}: {labels[first]} may be several labels, or one. Say which: "
            "dataset.task=multilabel or dataset.task=classification. For a number, write a "
            "decimal point."
        )


def _rows(listed: Listed) -> tuple[np.ndarray, Field]:
    names = tuple(listed.names) if len(listed.names) > 1 else ()
    cells = pc.split_pattern_regex(listed["labels"], _BETWEEN_CELLS if names else r"[\s,;]+")
    lengths = pc.list_value_length(cells).to_numpy()
    width = int(np.bincount(lengths).argmax())
    for index in np.flatnonzero(lengths != width)[:1]:
        raise FeedlineError(
            f"{listed.place(index)}: {lengths[index]} numbers, where the others have {width}."
        )
    flat = pc.utf8_lower(cells.flatten())
    for word, number in (("true", "1"), ("false", "0")):
        flat = pc.if_else(pc.equal(flat, word), number, flat)
    has_commas = are_numbers(flat, "comma").sum() > are_numbers(flat, "point").sum()
    values = np.asarray(to_numbers(flat, "comma" if has_commas else "point"))
    for index in np.flatnonzero(~np.isfinite(values) & ~are_missing(flat, MISSING))[:1]:
        column = f", column {names[index % width]}" if names else ""
        raise FeedlineError(
            f"{listed.place(index // width)}{column}: {cells.flatten()[int(index)]} is not a "
            "number. dataset.target chooses the columns, and dataset.drop leaves one out."
        )
    name = listing(names, 4) if names and not names[0].isdecimal() else "label"
    return values.reshape(-1, width), Field(name, "numbers", "target", names)


def _matching(labels: Any, pattern: str) -> np.ndarray:
    return flags(pc.match_substring_regex(labels, pattern))
