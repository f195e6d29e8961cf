"""Counts what a column's cells look like, so that its kind can be decided."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import compress

import numpy as np
import pyarrow as pa

from feedline.data.columns import arrow
from feedline.data.formats.tables.cells import MISSING, are_matching
from feedline.data.formats.tables.columns.kinds import (
    ClockColumn,
    Column,
    DateColumn,
    ImageColumn,
    NumberColumn,
)
from feedline.data.formats.tables.columns.tally import Tally, have_match, tally_columns
from feedline.data.formats.tables.columns.temporal import clocks, dates

# Whether values repeat is judged on this many.
_MOST_EXAMPLES = 20_000
# Of long texts, fewer are kept.
_MOST_EXAMPLE_BYTES = 2**25
_FEWEST_LONG_TEXTS, _LONG_TEXT_BYTES = 30, 10_000


class Profile:
    """Add a column's cells piece by piece, then read the counts."""

    def __init__(self, missing: Sequence[str]) -> None:
        """`missing` are more spellings of a missing value."""
        self._missing = missing
        #: Numbers that came with a type keep it here, since most are never looked at.
        self._kept: list[pa.Array] = []
        #: The kind of a column that came with a type, as in Parquet.
        self.declared_kind: type[Column] | None = None
        #: The count of cells that are not missing, and how the others were spelled.
        self.present = 0
        self.missing_spellings: set[str] = set()
        #: The counts of cells that read as numbers with a decimal point, a comma, and either.
        self.with_point = 0
        self.with_comma = 0
        self.numbers = 0
        #: Whether a cell such as 1,234 can be read with both marks, to different values.
        self.has_ambiguous_number = False
        self.zero_padded = 0
        self._typed_numbers = 0
        self._has_only_floats = True
        #: For each date format that the first text could be in, the count of cells that are in it.
        self.date_counts: dict[str, int] = {}
        self._has_met_text = False
        self.has_time = False
        #: The count of cells such as 13:45, and of those among them that are no time of day.
        self.clocks = 0
        self.durations = 0

    def add(self, cells: pa.Array) -> None:
        self.add_to_each([self], [cells])

    @staticmethod
    def add_to_each(profiles: Iterable["Profile"], columns: Iterable[pa.Array]) -> None:
        """Much quicker than `add` for each. The profiles must agree on what is missing."""
        texts: dict[Profile, pa.Array] = {}
        for profile, cells in zip(profiles, columns, strict=True):
            if pa.types.is_string(cells.type):
                texts[profile] = cells
            else:
                profile._add_typed(cells)
                profile._check_type()
        if not texts:
            return
        missing = [*MISSING, *next(iter(texts))._missing]
        for profile, tally in zip(texts, tally_columns([*texts.values()], missing), strict=True):
            profile._add_text(tally)
            profile._check_type()

    @staticmethod
    def with_example(
        profiles: Mapping[str, "Profile"], pattern: str, shortest: int = 0
    ) -> list[str]:
        """The names of those in which `any_example_matches`. No match is under `shortest` bytes."""
        names = [name for name, profile in profiles.items() for _ in profile._example_pieces]
        pieces = [cells for profile in profiles.values() for cells in profile._example_pieces]
        return list(dict.fromkeys(compress(names, have_match(pieces, pattern, shortest))))

    def _check_type(self) -> None:
        has_words = self.present > self._typed_numbers + self.numbers
        if has_words and self.declared_kind is NumberColumn:
            self._forget_type()

    @property
    def _example_pieces(self) -> list[pa.Array]:
        self._kept = [arrow.as_strings(cells) for cells in self._kept]
        return self._kept

    @property
    def holds_typed_floats(self) -> bool:
        return self._has_only_floats and self.declared_kind is NumberColumn

    @cached_property
    def examples(self) -> list[str]:
        """The first cells that are not missing. Read this only after the last `add`."""
        return [cell for cells in self._example_pieces for cell in cells.to_pylist()]

    @cached_property
    def example_counts(self) -> Counter[str]:
        if not self._example_pieces:
            return Counter()
        # Both Arrow and a Counter keep the order in which the values first come.
        values, counts = pa.concat_arrays(self._example_pieces).value_counts().flatten()
        return Counter(dict(zip(values.to_pylist(), counts.to_pylist(), strict=True)))

    @property
    def holds_only_words(self) -> bool:
        return self.present > 0 and self.numbers == 0 and self.declared_kind is None

    @property
    def has_few_long_texts(self) -> bool:
        """Whether the cells are so long that those added so far are too few to judge by."""
        if self.present >= _FEWEST_LONG_TEXTS:
            return False
        size = sum(piece.nbytes for piece in self._example_pieces)
        return size > _LONG_TEXT_BYTES * self.present

    def first_examples(self, count: int) -> list[str]:
        """Much quicker than a slice of `examples`."""
        first: list[str] = []
        for cells in self._example_pieces:
            first += cells.slice(0, count - len(first)).to_pylist()
        return first

    def any_example_matches(self, pattern: str) -> bool:
        return any(are_matching(cells, pattern).any() for cells in self._example_pieces)

    @property
    def distinct_share(self) -> float:
        return len(self.example_counts) / max(sum(map(len, self._kept)), 1)

    @property
    def mean_words(self) -> float:
        word_counts = [cell.count(" ") + 1 for cell in self.first_examples(1000)]
        return float(np.mean(word_counts)) if word_counts else 0.0

    def whole_numbers(self) -> list[int] | None:
        """The examples as integers, if they all are. 7.0 is one."""
        digits = [re.sub(r"[.,]0{1,2}$", "", cell) for cell in self.examples]
        if not all(cell.isdecimal() and len(cell) < 100 for cell in digits):
            return None
        return [int(cell) for cell in digits]

    def usual_length(self) -> tuple[int, float]:
        """The most common number of characters, and the share of cells that have it."""
        length, count = Counter(map(len, self.examples)).most_common(1)[0]
        return length, count / len(self.examples)

    def _add_typed(self, cells: pa.Array) -> None:
        cells = cells.drop_null()
        self.present += len(cells)
        if pa.types.is_timestamp(cells.type):
            self.declared_kind = DateColumn
            self._add_moments(dates.timestamps_to_seconds(cells))
        elif pa.types.is_duration(cells.type):
            self.declared_kind = ClockColumn
            self.durations += len(cells)
        elif pa.types.is_large_binary(cells.type):
            self.declared_kind = ImageColumn
        else:
            self.declared_kind = NumberColumn
            self._typed_numbers += len(cells)
            self._has_only_floats &= pa.types.is_floating(cells.type)
            self._keep_examples(cells)

    def _forget_type(self) -> None:
        """SQLite's columns may have numbers in one piece and words in the next. Counts decide."""
        self.declared_kind = None
        self.numbers += self._typed_numbers
        self.with_point += self._typed_numbers
        self.with_comma += self._typed_numbers
        self._typed_numbers = 0

    def _add_text(self, tally: Tally) -> None:
        self.missing_spellings |= tally.missing_spellings
        if not len(tally.cells):
            return
        self.present += len(tally.cells)
        self._has_only_floats = False
        self._keep_examples(tally.cells)
        self.with_point += tally.with_point
        self.with_comma += tally.with_comma
        self.numbers += tally.numbers
        self.zero_padded += tally.zero_padded
        self.has_ambiguous_number |= tally.has_ambiguous_number
        if tally.is_mixed:
            self._add_times(tally)

    def _add_times(self, tally: Tally) -> None:
        cells, texts = tally.cells, tally.first_texts
        if texts and not self._has_met_text:
            self._has_met_text = True
            self.date_counts = {form: 0 for text in texts for form in dates.possible_forms(text)}
        if self.clocks or tally.begins_with_clock:
            self._add_clocks(cells)
        for form in self.date_counts:
            seconds = dates.to_seconds(cells, form)
            self.date_counts[form] += int((~np.isnan(seconds)).sum())
            self._add_moments(seconds)

    def _add_moments(self, seconds: np.ndarray) -> None:
        self.has_time |= bool((seconds % dates.SECONDS_IN_A_DAY > 0).any())

    def _add_clocks(self, cells: pa.Array) -> None:
        seconds = clocks.to_seconds(cells)
        self.clocks += int(np.count_nonzero(~np.isnan(seconds)))
        is_duration = (seconds > dates.SECONDS_IN_A_DAY) | are_matching(cells, "day")
        self.durations += int(np.count_nonzero(is_duration & ~np.isnan(seconds)))

    def _keep_examples(self, cells: pa.Array) -> None:
        room = _MOST_EXAMPLES - sum(map(len, self._kept))
        if room > 0 and sum(piece.nbytes for piece in self._kept) < _MOST_EXAMPLE_BYTES:
            self._kept.append(cells if len(cells) <= room else cells.slice(0, room))
