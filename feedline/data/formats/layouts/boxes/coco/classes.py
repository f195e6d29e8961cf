"""The categories of all parts' files as one list. A name is a class, whatever its ids are."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import Self

import numpy as np

from feedline.data.formats.layouts.boxes.coco.contents import CocoFile
from feedline.errors import listing

_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,18}")


def as_numbers(ids: Sequence[str]) -> list[int] | None:
    """None unless all are whole numbers of 64 bits. An id such as 007 stays text."""
    if not all(map(_WHOLE_NUMBER.fullmatch, ids)):
        return None
    numbers = list(map(int, ids))
    return numbers if all(abs(number) < 2**63 for number in numbers) else None


@dataclass(frozen=True)
class Classes:
    #: Those that have an object, sorted.
    names: list[str]
    #: Empty if the files' ids are text.
    ids: list[int]
    notes: list[str]

    @classmethod
    def of(cls, files: Sequence[CocoFile]) -> Self:
        """The training part's file comes first, and its ids count."""
        id_of: dict[str, str] = {}
        used: set[str] = set()
        notes = []
        for file in files:
            ids_of = _used_ids(file)
            used |= ids_of.keys()
            if merged := [name for name, ids in ids_of.items() if len(ids) > 1]:
                notes.append(
                    f"Categories of one name are one class: {listing(merged)} in {file.path.name}."
                )
            own = dict(zip(file.category_names, file.category_ids, strict=True))
            own |= {name: ids[0] for name, ids in ids_of.items()}
            if any(id_of.get(name, own[name]) != own[name] for name in ids_of):
                notes.append(f"{file.path} has other ids for its categories: they go by name.")
            id_of = own | id_of
        names = sorted(used)
        numbers = as_numbers([id_of[name] for name in names])
        if numbers is None:
            notes.append("The categories' ids are text, so results number the classes from 0.")
            return cls(names, [], notes)
        return cls(names, _distinct(names, numbers, set(files[0].category_names)), notes)

    def labels(self, file: CocoFile) -> np.ndarray:
        """For each of the file's objects, an index into `names`."""
        label_of = {name: label for label, name in enumerate(self.names)}
        labels = [label_of.get(name, -1) for name in file.category_names]
        return np.array(labels, np.int32)[file.categories]


def _used_ids(file: CocoFile) -> dict[str, list[str]]:
    """Each name's ids that have objects. Roboflow adds a parent, which may have a class's name."""
    ids_of = defaultdict(list)
    categories = zip(file.category_names, file.category_ids, file.object_counts(), strict=True)
    for name, category_id, objects in categories:
        if objects:
            ids_of[name].append(category_id)
    return ids_of


def _distinct(names: list[str], ids: list[int], trained: set[str]) -> list[int]:
    """A class that only another part has gets a new id, if its own is taken."""
    id_of = dict(zip(names, ids, strict=True))
    taken = {id_of[name] for name in names if name in trained}
    free = count(max(ids, default=0) + 1)
    for name in names:
        if name not in trained and id_of[name] in taken:
            id_of[name] = next(free)
        taken.add(id_of[name])
    return list(id_of.values())
