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
_HELD_OUT = re.compile(r"(?i)(hold|held).?out$")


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


def parts_of(cells: Iterable[str]) -> dict[str, str | None]:
    """The part that each filled cell of a column stands for, such as `test` for `PublicTest`."""
    parts = {cell: None if " " in cell.strip() else part_in(cell) for cell in cells if cell.strip()}
    held_out = "test" if "val" in parts.values() else "val"
    return parts | {cell: held_out for cell in parts if _HELD_OUT.search(cell)}


def are_part_names(cells: Iterable[str]) -> bool:
    """Whether a column's cells say which part each row is in. Empty ones say nothing."""
    part_of = parts_of(cells)
    parts = set(part_of.values())
    # Longer names count only if they divide the rows, since test_passed may be a class.
    divides = "train" in parts and len(parts) > 1
    are_plain = all(part_named(cell.strip()) for cell in part_of)
    return bool(parts) and None not in parts and (divides or are_plain)
