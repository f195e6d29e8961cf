"""Numbers as people write them: decimal commas, thousands, percent and currency signs."""

import re
from collections.abc import Iterable
from functools import cache
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Mark = Literal["point", "comma"]
_SPELLED = (
    *("NA", "N/A", "NaN", "-NaN", "null", "None", "nil", "missing", "<NA>", "NaT", "n.a."),
    *("#N/A", "#NA", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NULL!", "#NV", "\\N"),
)
MISSING = frozenset(
    {"", "?", "-", "--", "\N{EM DASH}", "\N{EN DASH}", ".", ".."}
    | {form for word in _SPELLED for form in (word, word.lower(), word.upper(), word.title())}
)
_SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
_GROUPING = _SPACES + "'\N{RIGHT SINGLE QUOTATION MARK}"
_CURRENCY = r"(?:(?:US|R|A|C|HK)?\$|[€£¥￥₹₩₽₺₪₫฿]|USD|EUR|GBP|CHF|kr\.?|zł)"
_SIGN = "[-+\N{MINUS SIGN}]"
_DATE_OR_TIME = re.compile(r"\d{1,4}([-/.])\w{1,9}\1\d{1,4}([ T].*)?|\d?\d:\d\d(:\d\d)?")


@cache
def _pattern(mark: Mark) -> str:
    point, other = (r"\.", ",") if mark == "point" else (",", r"\.")
    # In India, 12,34,567.
    grouped = rf"[1-9]\d{{0,2}}(?:[{other}{_GROUPING}]\d{{3}})+|[1-9]\d?(?:,\d\d)+,\d{{3}}"
    digits = rf"(?:(?:{grouped}|\d+)(?:{point}\d*)?|{point}\d+)(?:[eE][-+]?\d+)?"
    gap = f"[{_SPACES}]*"
    amount = rf"(?:{_CURRENCY}{gap})?{digits}(?:{gap}(?:{_CURRENCY}|%))?"
    signed = rf"{_SIGN}?{gap}{amount}|{_CURRENCY}{gap}{_SIGN}{digits}"
    return rf"^(?:{signed}|(?:{_CURRENCY}{gap})?\({amount}\)|[-+]?(?i:inf|infinity))$"


def are_numbers(cells: Any, mark: Mark) -> np.ndarray:
    return flags(pc.match_substring_regex(cells, _pattern(mark)))


def are_missing(cells: Any, spellings: Iterable[str]) -> np.ndarray:
    return flags(pc.is_in(cells, pa.array([*spellings, None], pa.string())))


def to_numbers(cells: Any, mark: Mark) -> np.ndarray:
    """NaN for a cell that is no number. 12% is 0.12, and (5) is -5, as in a spreadsheet."""
    if mark == "point":
        try:
            return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
        except pa.ArrowInvalid:
            pass
    cells = pc.if_else(are_numbers(cells, mark), cells, None)
    is_negative = flags(pc.match_substring_regex(cells, "^[^0-9]*[-(\N{MINUS SIGN}]"))
    is_percent = flags(pc.ends_with(cells, "%"))
    other = "," if mark == "point" else r"\."
    noise = rf"^[^0-9.,iI]+|{_CURRENCY}|[{other}{_GROUPING}%)]"
    bare = pc.replace_substring_regex(pc.replace_substring_regex(cells, _CURRENCY, ""), noise, "")
    values = pc.replace_substring(bare, ",", ".").cast(pa.float64()).to_numpy(zero_copy_only=False)
    return np.where(is_negative, -values, values) / np.where(is_percent, 100, 1)


def is_number(cell: str, mark: Mark) -> bool:
    return re.match(_pattern(mark), cell) is not None


def looks_like_a_value(cell: str) -> bool | None:
    """True for a number or a date, False for text, None for what may be a missing value."""
    if cell in MISSING:
        return None
    return (
        is_number(cell, "point") or is_number(cell, "comma") or bool(_DATE_OR_TIME.fullmatch(cell))
    )


def flags(mask: Any) -> np.ndarray:
    return mask.fill_null(False).to_numpy(zero_copy_only=False)
