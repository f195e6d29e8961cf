"""A MindRecord's arrays have a shape, and may be pixels or the tokens of a text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.data.formats.infer.features import Example, FeatureReader
from feedline.data.formats.records.mind.header import Column

_TOKENS_NAME = re.compile(r"(?i)(.*_)?((input|token|word|text|source|src)_?ids|tokens)")
#: BERT's other inputs say only where the tokens are.
BESIDE_TOKENS = re.compile(r"(?i)(input|attention)_mask|(segment|token_type|position)_ids?")
#: Pixels have runs of zeros at their end too, but no larger values than this.
_LARGEST_PIXEL = 255
_FEWEST_PADDED_LENGTHS = 3
_CHANNEL_COUNTS = (1, 3, 4)


@dataclass(frozen=True)
class ArrayReader(FeatureReader):
    """Gives an array in the shape that the schema states."""

    column: Column

    def read(self, example: Example, place: object) -> Any:
        _, values = example.get(self.field.name, ("", ()))
        dtype = np.int64 if self.column.holds_integers else np.float32
        return np.array(values, dtype).reshape(self.column.shape or -1)


class PixelsReader(ArrayReader):
    """Gives an image or a mask with its channels last. The format has no type of 8 bits."""

    @property
    def reads_images(self) -> bool:
        return True

    def read(self, example: Example, place: object) -> np.ndarray:
        pixels = super().read(example, place)
        if pixels.ndim == 3 and pixels.shape[2] not in _CHANNEL_COUNTS:
            pixels = np.moveaxis(pixels, 0, 2)
        if not self.column.holds_integers:
            return pixels
        as_bytes = pixels.astype(np.uint8)
        return as_bytes if np.array_equal(as_bytes, pixels) else pixels.astype(np.int32)


class TokenReader(FeatureReader):
    """Gives a text with each id for a word. Zeros at the end are padding."""

    def read(self, example: Example, place: object) -> str:
        _, ids = example.get(self.field.name, ("", ()))
        return " ".join(map(str, ids[: _unpadded_length(ids)]))


def is_vector(column: Column) -> bool:
    """Whether it is an array with one axis, or with others of length 1."""
    return column.holds_numbers and sum(length != 1 for length in column.shape) == 1


def is_picture(column: Column) -> bool:
    """Whether it has a height and a width, which are too large to be a list of points or boxes."""
    shape = column.shape if column.holds_numbers else ()
    if len(shape) == 3 and shape[2] in _CHANNEL_COUNTS:
        shape = shape[:2]
    elif len(shape) == 3 and shape[0] in _CHANNEL_COUNTS:
        shape = shape[1:]
    return len(shape) == 2 and all(side == -1 or side >= 8 for side in shape)


def are_tokens(name: str, rows: Sequence[Sequence[int]], *, may_be_padded: bool) -> bool:
    """Whether some rows of integers are sentences: ids, of which rows have different numbers."""
    if not rows or min(map(min, rows)) < 0:
        return False
    if len(set(map(len, rows))) > 1:
        return True
    are_padded = len(set(map(_unpadded_length, rows))) >= _FEWEST_PADDED_LENGTHS
    has_many_ids = max(map(max, rows)) > _LARGEST_PIXEL
    is_named = _TOKENS_NAME.fullmatch(name) is not None
    return may_be_padded and (is_named or (are_padded and has_many_ids and _seldom_zero(rows)))


def _seldom_zero(rows: Sequence[Sequence[int]]) -> bool:
    """Before its padding, a sentence has 0 only for unknown words. Counts are often 0."""
    zeros = sum(row[: _unpadded_length(row)].count(0) for row in rows)
    return 5 * zeros < sum(map(_unpadded_length, rows))


def _unpadded_length(ids: Sequence[int]) -> int:
    places = np.flatnonzero(ids)
    return int(places[-1]) + 1 if len(places) else 0
