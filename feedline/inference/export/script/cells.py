"""Cells, as numbers and as categories."""

import math
import re
import unicodedata
import warnings
from collections.abc import Callable
from decimal import Decimal
from functools import cache

from feedline.inference.export.script.batches import About

PLAIN_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
CURRENCY = r"(?:(?:US|R|A|C|HK)?\$|[€£¥￥₹₩₽₺₪₫฿]|USD|EUR|GBP|CHF|kr\.?|zł)"
MINUS = "\N{MINUS SIGN}"
SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
#: These stand between thousands, whichever the decimal mark is.
GROUPING = SPACES + "'\N{RIGHT SINGLE QUOTATION MARK}"


@cache
def number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    in_threes = rf"[1-9]\d{{0,2}}(?:[{thousands}{GROUPING}]\d{{3}})+"
    as_in_india = r"[1-9]\d?(?:,\d\d)+,\d{3}"
    whole = rf"(?:{in_threes}|{as_in_india}|\d+)" if decimal == "." else rf"(?:{in_threes}|\d+)"
    digits = rf"(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?"
    gap, sign = f"[{SPACES}]*", f"[-+{MINUS}]"
    amount = rf"(?:{CURRENCY}{gap})?{digits}(?:{gap}(?:{CURRENCY}|%))?"
    signed = rf"{sign}?{gap}{amount}|{CURRENCY}{gap}{sign}{digits}"
    return re.compile(rf"{signed}|(?:{CURRENCY}{gap})?\({amount}\)", re.ASCII)


def to_number(text: str, mark: str) -> float:
    """The decimal `mark` is point or comma. As in a spreadsheet, 12% is 0.12 and (5) is -5."""
    if mark == "point" and PLAIN_NUMBER.fullmatch(text):
        return float(text)
    decimal, thousands = (".", ",") if mark == "point" else (",", ".")
    if not number_pattern(decimal, thousands).fullmatch(text):
        raise ValueError(f"a number with a decimal {mark}")
    digits = re.sub(rf"^[^0-9.,]+|[{thousands}{GROUPING}%)]", "", re.sub(CURRENCY, "", text))
    number = float(digits.replace(",", ".")) / (100 if text.endswith("%") else 1)
    return -number if re.match(rf"[^0-9]*[-({MINUS}]", text) else number


def read_number(cell: str | float, column: About) -> list[float]:
    number = to_number(cell, column["decimal"]) if isinstance(cell, str) else cell
    if number in column["missing_numbers"]:
        return [math.nan]
    if abs(number) > 1e38:
        raise ValueError("a finite number")
    return [number]


def read_category(cell: str | float, column: About) -> list[str]:
    text = str(cell)
    if column["drops_point_zero"]:
        text = re.sub(r"^(-?[0-9]+)\.0$", r"\1", text)
    return [one_spelling(text)]


def one_spelling(text: str) -> str:
    """macOS writes an accent as a character of its own, and web pages have non-breaking blanks."""
    return unicodedata.normalize("NFC", text).replace("\xa0", " ")


def spelling_key(text: str) -> str:
    """The same for `2116`, `02116` and `2116.0`, for `TRUE` and `1`, and for `a` and `a.`."""
    if text in {"NA", "N/A", "n/a", "NaN", "nan", "None", "null", "NULL", "#N/A", "<NA>"}:
        return ""
    if re.fullmatch(r"[-+]?(\d{1,25}(\.\d{0,25})?|\.\d{1,25})([eE][-+]?\d\d?)?", text):
        return f"{Decimal(text).normalize():f}"
    if text.lower() in ("true", "false"):
        return "1" if text.lower() == "true" else "0"
    without_midnight = re.sub(r"(?<=^\d{4}-\d\d-\d\d)[ T]00:00:00(\.0+)?Z?$", "", text)
    return without_midnight.removesuffix(".") or text


def category_index(name: str, vocabulary: list[str]) -> Callable[[str], int]:
    """A function from a value to its place in the vocabulary, from 1. An unseen value has 0."""
    exact = {value: place for place, value in enumerate(vocabulary, 1)}
    loose: dict[str, int] = {}
    for value, place in exact.items():
        key = spelling_key(value)
        loose[key] = 0 if key in loose else place

    def index_of(value: str) -> int:
        index = exact.get(value) or loose.get(spelling_key(value), 0)
        if not index:
            warnings.warn(f"{name} has values that training did not see.", stacklevel=1)
        return index

    return index_of
