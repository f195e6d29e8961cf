"""The form in which a table's columns are stored."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from zlib_ng.zlib_ng import crc32

from feedline.data.columns.categories import CategoryCodes
from feedline.data.columns.rows import Column
from feedline.data.fields.extras import Codebook

#: Rows hold all number columns as one matrix, and the codes of all category columns as another.
NUMBERS, CATEGORIES = "numbers", "categories"


def text_column(index: int) -> str:
    """Where rows hold a category column until it is encoded."""
    return f"{CATEGORIES}{index}"


class TableCodebook(Codebook):
    """Gives each category a code, and each number column an origin.

    Numbers are kept as float32 distances from the origin, so that a timestamp keeps its seconds.
    """

    def __init__(
        self, category_names: Sequence[str], most_categories: int, state: dict[str, Any] | None
    ) -> None:
        nothing: list[list[Any]] = [[] for _ in category_names]
        state = state or {"origins": [], "values": nothing, "counts": nothing, "checksums": {}}
        self.origins = np.array(state["origins"])
        self.categories = [
            CategoryCodes(name, most_categories, values)
            for name, values in zip(category_names, state["values"], strict=True)
        ]
        #: For each category column, how many rows have each code.
        self.counts = [np.array(counts, np.int64) for counts in state["counts"]]
        self._checksums: dict[str, int] = dict(state["checksums"])

    def encode(self, columns: dict[str, Column], *, learn: bool) -> None:
        if NUMBERS in columns:
            if learn:
                self._learn_numbers(columns[NUMBERS])
            distances = np.empty(columns[NUMBERS].shape, np.float32)
            columns[NUMBERS] = np.subtract(columns[NUMBERS], self.origins, out=distances)
        if self.categories:
            encoded = [
                codes.encode(columns.pop(text_column(index)), learn=learn)
                for index, codes in enumerate(self.categories)
            ]
            columns[CATEGORIES] = np.stack(encoded, axis=1)
            if learn:
                self._add_to_checksum(CATEGORIES, columns[CATEGORIES])
                self._count(encoded)

    def _count(self, encoded: list[np.ndarray]) -> None:
        for index, codes in enumerate(encoded):
            counts = np.bincount(codes, minlength=len(self.categories[index]))
            counts[: len(self.counts[index])] += self.counts[index]
            self.counts[index] = counts

    def _learn_numbers(self, numbers: np.ndarray) -> None:
        # The checksum takes the raw values, since the origins depend on how the source is chunked.
        # `fmax` gives all NaNs one bit pattern.
        self._add_to_checksum(NUMBERS, np.fmax(numbers, -np.inf))
        if not len(self.origins):
            with warnings.catch_warnings(action="ignore"):  # A column may be all missing.
                self.origins = np.nan_to_num(np.nanmedian(numbers, axis=0))

    def _add_to_checksum(self, name: str, values: np.ndarray) -> None:
        content = np.ascontiguousarray(values).data
        self._checksums[name] = crc32(content, self._checksums.get(name, 0))

    def state(self) -> dict[str, Any]:
        return {
            "origins": self.origins.tolist(),
            "values": [codes.values for codes in self.categories],
            "counts": [counts.tolist() for counts in self.counts],
            "checksums": dict(self._checksums),
        }

    def checksum(self) -> str:
        return "".join(f"{crc:08x}" for crc in self._checksums.values())
