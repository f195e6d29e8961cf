"""What all parts share."""

import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

#: The JSON file beside the model, or a part of it.
About = dict[str, Any]
#: By name, each number, category, text and image path that some rows give.
Values = dict[str, tuple[Any, ...]]
Item = TypeVar("Item")
CLUTTER = re.compile(r"(?is)(\.|~\$).*|__macosx|__pycache__|\$recycle\.bin|@eadir")


class InputError(ValueError):
    """The input, or the place for the output, cannot be used. The message says why."""


class Batch(NamedTuple):
    #: The first cells of each row of predictions, such as its id.
    keys: list[list[Any]]
    #: An array for each input of the model.
    arrays: list[np.ndarray]
    #: The height and the width of each original image.
    sizes: Sequence[tuple[int, int]] = ()


class Encoded(NamedTuple):
    """One input of the model, for some rows of a table."""

    #: Texts differ in length, and so come as a list.
    samples: np.ndarray | list[np.ndarray]
    sizes: Sequence[tuple[int, int]] = ()


#: It is given the rows' values, and the rows.
Encoder = Callable[[Values, list[Any]], Encoded]


def files_below(folder: Path, pattern: str, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """At any depth, in the order of their names, without hidden files."""
    if any(ancestor.is_relative_to(folder.resolve()) for ancestor in above):
        return  # This link leads back up the tree.
    for name in sorted(path.name for path in folder.iterdir()):
        if CLUTTER.fullmatch(name):
            continue
        if (folder / name).is_dir():
            if not above and re.fullmatch(r"(?i)train(ing)?|masks|annotations", name):
                note = "feedline predict may leave some out, or order them otherwise"
                warnings.warn(f"All files are taken, those in {name} too: {note}.", stacklevel=1)
            yield from files_below(folder / name, pattern, (*above, folder.resolve()))
        elif re.fullmatch(pattern, name):
            yield folder / name


def in_batches(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch
