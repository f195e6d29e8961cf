"""Which part of a dataset, `train`, `val` or `test`, a file's or a folder's name stands for."""

import re
from collections.abc import Iterable

_SPELLINGS = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation", "eval", "dev"),
    "test": ("test", "testing"),
}
PARTS = tuple(_SPELLINGS)
PART_SPELLINGS = tuple(word for words in _SPELLINGS.values() for word in words)
# Words end at punctuation, at digits, and where camelCase starts a capital.
_WORD_BREAK = re.compile(r"[\W_\d]+|(?<=[a-z])(?=[A-Z])")


def part_named(name: str) -> str | None:
    """`train`, `val` or `test`, if the whole name is one of their usual spellings."""
    word = name.casefold().removeprefix("split-")
    for part, spellings in _SPELLINGS.items():
        if word in spellings:
            return part
    return None


def part_in(name: str) -> str | None:
    """The part that a word in the name stands for, as in `x_train.csv`."""
    for word in _WORD_BREAK.split(name):
        if part := part_named(word):
            return part
    return None


def are_part_names(cells: Iterable[str]) -> bool:
    """Whether a column's cells say which part each row is in. Empty ones say nothing."""
    parts = {part_named(cell.strip()) for cell in cells if cell.strip()}
    return bool(parts) and None not in parts
