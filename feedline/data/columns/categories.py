"""Columns of text, and the integer codes under which they are stored."""

import unicodedata
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline.data.columns.rows import Column
from feedline.errors import FeedlineError

UNKNOWN = -1


class CategoryCodes:
    """Numbers the values of one column in the order in which the scan meets them."""

    def __init__(self, name: str, most: int, values: Sequence[str] = ()) -> None:
        self._name, self._most = name, most
        self._code_of = {value: code for code, value in enumerate(values)}

    def __len__(self) -> int:
        return len(self._code_of)

    @property
    def values(self) -> list[str]:
        """The text of each code."""
        return list(self._code_of)

    @property
    def missing(self) -> int:
        """The code of a missing value."""
        return self._code_of.get("", UNKNOWN)

    def encode(self, text: pa.Array, *, learn: bool) -> np.ndarray:
        """With `learn`, a new value gets a new code. Without, it is `UNKNOWN`."""
        encoded = pc.dictionary_encode(text.fill_null(""))
        distinct = map(one_spelling, encoded.dictionary.to_pylist())
        if learn:
            codes = [self._code_of.setdefault(value, len(self._code_of)) for value in distinct]
        else:
            codes = [self._code_of.get(value, UNKNOWN) for value in distinct]
        if len(self) > self._most:
            raise FeedlineError(
                f"{self._name} has more than {self._most:,} different values. "
                "Leave it out with dataset.drop, or raise dataset.max_categories."
            )
        return np.array(codes, np.int32)[encoded.indices.to_numpy()]


def as_text(values: Column) -> pa.Array:
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    if not isinstance(values, pa.Array):
        try:
            values = pa.array(values, from_pandas=True)
        except (pa.ArrowInvalid, pa.ArrowTypeError):
            values = pa.array([None if value is None else str(value) for value in values])
    return values.cast(pa.string())


def one_spelling(text: str) -> str:
    """macOS writes an accent as a character of its own, and web pages have non-breaking blanks."""
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", text).replace("\xa0", " ")


def with_any_boolean_case(index_of: dict[str, int]) -> dict[str, int]:
    """A text file says TRUE or true where pandas and Parquet say True."""
    spellings = {
        spelling: index
        for text, index in index_of.items()
        if text.lower() in ("true", "false")
        for spelling in (text.lower(), text.title(), text.upper())
    }
    return spellings | index_of
