"""Turns a format's chunks into a few dense columns, whatever the format."""

import unicodedata
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline.data.columns.rows import Rows
from feedline.data.source import Chunk, Field
from feedline.errors import FeedlineError, listing

NUMBERS, CATEGORIES, TARGET, MASK = "numbers", "categories", "target", "mask"
_ANSWERS = {"false": 0, "no": 0, "0": 0, "true": 1, "yes": 1, "1": 1, "": np.nan}
# Beyond this, a difference of two values overflows a float32.
LARGEST = 1e38


class Layout:
    """Which column each field goes to. Images and arrays get one each, and are left as they are."""

    def __init__(self, fields: Sequence[Field]) -> None:
        self.fields = list(fields)
        inputs = [field for field in fields if field.role == "input"]
        targets = [field for field in fields if field.role == "target"]
        if not inputs:
            raise FeedlineError(
                "No input is left to train on. See dataset.target and dataset.drop."
            )
        kinds = {field.kind for field in targets}
        if kinds & {"image", "array"} or (len(targets) > 1 and kinds & {"labels", "mask"}):
            raise FeedlineError(
                f"The target {targets[-1].name} must be one label, one number or one row of "
                "numbers for each sample. Choose another with dataset.target, or load without "
                "one: dataset.target=none"
            )
        self.targets, self.target = targets, targets[0] if targets else None
        if len(targets) > 1:
            names = tuple(field.name for field in targets)
            self.target = Field(listing(names, 4), "numbers", "target", names)
        self.has_mask = "mask" in kinds
        self.numbers = [field for field in inputs if field.kind == "numbers"]
        self._number_names = tuple(field.name for field in self.numbers)
        self.categories = [field for field in inputs if field.kind == "categories"]
        self.own_columns = {
            f"{field.kind}{index}": field
            for index, field in enumerate(inputs)
            if field.kind in ("image", "array")
        }
        self.images = [name for name, field in self.own_columns.items() if field.kind == "image"]
        if self.has_mask and len(self.images) != 1:
            raise FeedlineError("A mask needs exactly one image beside it.")

    def arrange(self, chunk: Chunk, ids: np.ndarray, locate: Callable[[int], str]) -> Rows:
        rows = Rows(ids, {key: chunk[field.name] for key, field in self.own_columns.items()})
        for index, field in enumerate(self.categories):
            rows.columns[f"{CATEGORIES}{index}"] = as_text(chunk[field.name])
        if self.numbers:
            if (matrix := chunk.get(self._number_names)) is None:
                by_column = np.stack([_floats(chunk[name]) for name in self._number_names])
                matrix = np.ascontiguousarray(by_column.T)
            rows.columns[NUMBERS] = _refuse_infinite(matrix, self.numbers, rows, locate)
        if self.target and self.has_mask:
            # Its decoding gives the target: the values that it holds.
            rows.columns[MASK] = chunk[self.target.name]
        elif self.target:
            values = self.target_values(
                np.stack([_as_numbers(chunk[one.name], one) for one in self.targets], axis=1)
                if len(self.targets) > 1
                else chunk[self.target.name]
            )
            if isinstance(values, np.ndarray):
                values = _refuse_infinite(values, [self.target], rows, locate)
            rows.columns[TARGET] = values
        return rows

    def target_values(self, values: Any) -> Any:
        assert self.target
        return _floats(values) if self.target.kind == "numbers" else as_text(values)


class Codebook:
    """Gives each category a number, and each number column an origin.

    Numbers are kept as float32 distances from the origin, so that a timestamp keeps its seconds.
    """

    def __init__(self, layout: Layout, most_categories: int, state: dict | None = None) -> None:
        self._names = [field.name for field in layout.categories]
        self._target_name = layout.target.name if layout.target else ""
        self._most = most_categories
        state = state or {"origins": [], "categories": [[]] * len(self._names), "labels": []}
        self.origins = np.array(state["origins"])
        self.categories = [_numbered(values) for values in state["categories"]]
        self.labels = _numbered(state["labels"])

    def state_dict(self) -> dict[str, Any]:
        return {
            "origins": self.origins.tolist(),
            "categories": [list(codes) for codes in self.categories],
            "labels": list(self.labels),
        }

    def encode(self, rows: Rows, *, learn: bool = False) -> Rows:
        if not len(rows):
            return rows
        columns = dict(rows.columns)
        if NUMBERS in columns:
            if not len(self.origins):
                with warnings.catch_warnings(action="ignore"):  # A column may be all missing.
                    self.origins = np.nan_to_num(np.nanmedian(columns[NUMBERS], axis=0))
            distances = np.empty(columns[NUMBERS].shape, np.float32)
            columns[NUMBERS] = np.subtract(columns[NUMBERS], self.origins, out=distances)
        if self._names:
            coded = [
                self._codes(columns.pop(f"{CATEGORIES}{index}").fill_null(""), book, name, learn)
                for index, (book, name) in enumerate(zip(self.categories, self._names, strict=True))
            ]
            columns[CATEGORIES] = np.stack(coded, axis=1)
        if TARGET in columns:
            columns[TARGET] = self.encode_targets(columns[TARGET], learn=learn)
        return Rows(rows.ids, columns, rows.damaged)

    def encode_targets(self, values: Any, *, learn: bool) -> np.ndarray:
        """Numbers as they are, labels as their codes, and NaN where there is no target."""
        if isinstance(values, np.ndarray):
            return values
        codes = self._codes(values.fill_null(""), self.labels, self._target_name, learn)
        if (codes < 0).any():
            raise FeedlineError(
                f"The label {values[int(codes.argmin())]} was not there when the data was first "
                "read. A source must give the same labels on each pass."
            )
        return np.where(codes == self.labels.get("", -1), np.nan, codes)

    def _codes(self, values: Any, book: dict[str, int], name: str, learn: bool) -> np.ndarray:
        encoded = pc.dictionary_encode(values)
        found = list(map(one_spelling, encoded.dictionary.to_pylist()))
        codes = [book.setdefault(one, len(book)) if learn else book.get(one, -1) for one in found]
        if len(book) > self._most:
            raise FeedlineError(
                f"{name} has more than {self._most:,} different values. "
                "Leave it out with dataset.drop, or raise dataset.max_categories."
            )
        return np.array(codes, np.int32)[encoded.indices.to_numpy()]


def with_any_boolean_case(index_of: dict[str, int]) -> dict[str, int]:
    """A file says TRUE or true where pandas and Parquet say True."""
    spellings = {
        spelling: index
        for text, index in index_of.items()
        if text.lower() in ("true", "false")
        for spelling in (text.lower(), text.title(), text.upper())
    }
    return spellings | index_of


def one_spelling(text: str) -> str:
    """macOS writes an accent as a character of its own, and web pages have non-breaking blanks."""
    return text if text.isascii() else unicodedata.normalize("NFC", text).replace("\xa0", " ")


def _numbered(values: list[str]) -> dict[str, int]:
    return {value: code for code, value in enumerate(values)}


def as_text(values: Any) -> Any:
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    if not isinstance(values, pa.Array):
        try:
            values = pa.array(values, from_pandas=True)
        except (pa.ArrowInvalid, pa.ArrowTypeError):
            values = pa.array([None if value is None else str(value) for value in values])
    return values.cast(pa.string())


def _as_numbers(values: Any, field: Field) -> np.ndarray:
    """One of several targets. It may say yes and no."""
    if field.kind == "numbers":
        return _floats(values)
    encoded = pc.utf8_lower(as_text(values).fill_null("")).dictionary_encode()
    words = encoded.dictionary.to_pylist()
    if others := [word for word in words if word not in _ANSWERS]:
        raise FeedlineError(
            f"Each of several targets must hold numbers, or yes and no, but {field.name} holds "
            f"{listing(others, 4)}. See dataset.target."
        )
    return np.array([_ANSWERS[word] for word in words], float)[encoded.indices.to_numpy()]


def _floats(values: Any) -> np.ndarray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        values = values.to_numpy(zero_copy_only=False)
    try:
        array = np.asarray(values, np.float64)
    except (ValueError, TypeError) as error:
        raise FeedlineError(f"A field of numbers differs from sample to sample: {error}") from None
    return array[:, 0] if array.shape[1:] == (1,) else array


def _refuse_infinite(
    values: np.ndarray, fields: list[Field], rows: Rows, locate: Callable[[int], str]
) -> np.ndarray:
    beyond = (values > LARGEST) | (values < -LARGEST)
    if not beyond.any():
        return values
    for row, column in np.argwhere(beyond.reshape(len(values), -1)):
        name = fields[min(column, len(fields) - 1)].name
        position = int(rows.ids[row])
        rows.damaged[position] = (
            f"{locate(position)}: {name} is infinite, or too large to train on."
        )
    return np.where(beyond, np.nan, values)
