"""Columns of text, and the integer codes under which they are stored."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline.data.columns import arrow
from feedline.data.columns.rows import Column
from feedline.errors import FeedlineError

UNKNOWN = -1
_NUMBER = re.compile(r"[-+]?(\d{1,25}(\.\d{0,25})?|\.\d{1,25})([eE][-+]?\d\d?)?")
_MIDNIGHT = re.compile(r"(?<=^\d{4}-\d\d-\d\d)[ T]00:00:00(\.0+)?Z?$")
#: pandas reads each of these as a missing value, even among words.
_READ_AS_MISSING = {"NA", "N/A", "n/a", "NaN", "nan", "None", "null", "NULL", "#N/A", "<NA>"}
_TRUTH_VALUES = {"true": "1", "false": "0"}
#: Any other text is its own `spelling_key`, and so is a plain whole number.
_MAY_BE_RESPELLED = r"^[-+.eE\p{Nd}]+$|^[a-zA-Z/#<>]{2,5}$|\.$|00:00:00"
_WHOLE_NUMBER = r"^[1-9][0-9]*$"
#: With more texts, Arrow is quicker than Python, even though they must first be converted.
_MANY_TEXTS = 1000
#: With more known texts than this for each wanted one, only the wanted ones are indexed.
_MOST_TEXTS_PER_WANTED = 10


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
        encoded = pc.dictionary_encode(text.fill_null(arrow.EMPTY) if text.null_count else text)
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
        return np.array(codes, np.int32)[arrow.to_numpy(encoded.indices)]


class Vocabulary:
    """Finds a text among known ones: as it is, or else as another container would spell it."""

    def __init__(self, texts: Sequence[str], wanted: Sequence[str] | None = None) -> None:
        """If only the `wanted` will be looked for, a million texts need no index."""
        self._texts = texts
        if wanted is not None and len(texts) > _MOST_TEXTS_PER_WANTED * len(wanted):
            kept = {*wanted, *map(spelling_key, wanted)}
            self._index_of = {text: index for index, text in enumerate(texts) if text in kept}
        else:
            self._index_of = {text: index for index, text in enumerate(texts)}

    def find(self, text: str) -> int | None:
        if text in self._index_of:
            return self._index_of[text]
        key = spelling_key(text)
        matches = dict(self._respelled.get(key, {}))
        if key in self._index_of and spelling_key(key) == key:
            matches[key] = self._index_of[key]
        # Several texts may have the key, as 1.1 and 1.10 do.
        return matches.popitem()[1] if len(matches) == 1 else None

    @cached_property
    def _respelled(self) -> dict[str, dict[str, int]]:
        """By their keys, the texts that may differ from them, with their indices."""
        by_key: dict[str, dict[str, int]] = {}
        for index in _may_be_respelled(self._texts):
            text = self._texts[index]
            by_key.setdefault(spelling_key(text), {})[text] = index
        return by_key


def places_among(known: Sequence[str], texts: Sequence[str]) -> np.ndarray:
    """Where `Vocabulary` finds each of the texts, or `UNKNOWN`."""
    places = np.full(len(texts), UNKNOWN)
    if (many := _if_many(texts)) and (many_known := _if_many(known)):
        places[:] = arrow.to_numpy(pc.index_in(many, many_known).fill_null(UNKNOWN))
    open_indices = np.flatnonzero(places == UNKNOWN)
    wanted = [texts[index] for index in open_indices.tolist()]
    found = map(Vocabulary(known, wanted).find, wanted)
    places[open_indices] = [UNKNOWN if place is None else place for place in found]
    return places


def alphabetical_order(texts: Sequence[str]) -> np.ndarray:
    """By code points, which the bytes of UTF-8 follow too."""
    if many := _if_many(texts):
        return arrow.to_numpy(pc.sort_indices(many))
    return np.array(sorted(range(len(texts)), key=texts.__getitem__), np.int64)


def _may_be_respelled(texts: Sequence[str]) -> Iterable[int]:
    """Arrow rules most texts out in a tenth of the time that their keys take."""
    if many := _if_many(texts):
        fits = pc.match_substring_regex(many, _MAY_BE_RESPELLED)
        is_whole = pc.match_substring_regex(many, _WHOLE_NUMBER)
        return pc.indices_nonzero(pc.and_not(fits, is_whole)).to_pylist()
    return range(len(texts))


def _if_many(texts: Sequence[str]) -> pa.Array | None:
    if len(texts) > _MANY_TEXTS:
        with suppress(UnicodeError):  # A folder's name may not be UTF-8.
            return pa.array(texts, pa.large_string())
    return None


def spelling_key(text: str) -> str:
    """The same for `2116`, `02116` and `2116.0`, for `TRUE` and `1`, and for `a` and `a.`."""
    if text in _READ_AS_MISSING:
        return ""
    if _NUMBER.fullmatch(text):
        return f"{Decimal(text).normalize():f}"
    if text.lower() in _TRUTH_VALUES:
        return _TRUTH_VALUES[text.lower()]
    return _MIDNIGHT.sub("", text).removesuffix(".") or text


def similar_spellings(texts: Iterable[str]) -> list[str]:
    """A phrase such as "Yes and yes" for each group of texts that look like one.

    They differ only in letter case, full-width letters, blanks or a final dot.
    """
    by_letters: dict[str, list[str]] = {}
    for text in texts:
        letters = unicodedata.normalize("NFKC", text).casefold().rstrip(".")
        by_letters.setdefault("".join(letters.split()), []).append(text)
    # Single letters such as a and A may well differ in meaning.
    return [
        " and ".join(group)
        for letters, group in by_letters.items()
        if len(group) > 1 and len(letters) > 1
    ]


def as_text(values: Column) -> pa.Array:
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    if not isinstance(values, pa.Array):
        try:
            values = pa.array(values, from_pandas=True)
        except (pa.ArrowInvalid, pa.ArrowTypeError):
            values = pa.array([None if value is None else str(value) for value in values])
    return arrow.as_strings(values)


def one_spelling(text: str) -> str:
    """macOS writes an accent as a character of its own, and web pages have non-breaking blanks."""
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", text).replace("\xa0", " ")
