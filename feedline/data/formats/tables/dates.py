"""Dates in their usual spellings, and the features that they become."""

from contextlib import suppress
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow.compute as pc

ISO = "ISO8601"
_NUMERIC = [
    form.replace("/", separator)
    for separator in "/.-"
    for form in ("%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y")
]
_NAMED = [
    form.replace("%b", month)
    for month in ("%b", "%B")
    for form in (
        "%d %b %Y",
        "%d-%b-%Y",
        "%d-%b-%y",
        "%b %d, %Y",
        "%b %d %Y",
        "%d%b%Y",
        "%A, %b %d, %Y",
    )
]
_OTHERS = (
    "%Y-%m",
    "%Y/%m",
    "%m/%Y",
    "%b-%y",
    "%b %Y",
    "%B %Y",
    "%Y年%m月%d日",
    "%a %b %d %H:%M:%S %Y",
)
_CLOCKS = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p", "%I:%M%p", "%H:%M:%S%z")
_TIMES = ("", *(f"{gap}{clock}" for gap in (" ", ", ") for clock in _CLOCKS))
_DAY = 86400.0


def spellings_of(example: str) -> list[str]:
    """The formats that one cell may be in."""
    if not 6 <= len(example) <= 40 or sum(map(str.isdigit, example)) < 2:
        return []
    example = example.removesuffix(" UTC")
    with suppress(ValueError):
        if example[4] == "-" and datetime.fromisoformat(example):
            return [ISO]
    found = []
    for form in [*_NUMERIC, *_NAMED, *_OTHERS]:
        for time in _TIMES if ":" in example and "%H" not in form else _TIMES[:1]:
            with suppress(ValueError):
                datetime.strptime(example, form + time)
                # A spreadsheet leaves out a time of midnight.
                found.append(form)
                break
    return found


def is_day_first(form: str) -> bool | None:
    """None where the spelling leaves no doubt."""
    return form.startswith("%d") if form in _NUMERIC and not form.startswith("%Y") else None


def to_seconds(cells: Any, form: str) -> np.ndarray:
    """Seconds since 1970; NaN for a cell that is not in this form."""
    import pandas as pd  # Half a second, which most tables need not wait for.

    encoded = cells.fill_null("").dictionary_encode()
    texts = pc.replace_substring(encoded.dictionary, " UTC", "").to_numpy(zero_copy_only=False)
    seconds = np.full(len(texts), np.nan)
    forms = [form] if "%H" in form else [form + time for time in _TIMES]
    if form == ISO:
        forms = [form]
    elif "%b" in form or "%B" in form:  # May is both short and long.
        forms += [
            one.replace("%b", "%B") if "%b" in one else one.replace("%B", "%b") for one in forms
        ]
    for one in forms:
        if not (left := np.isnan(seconds) & (texts != "")).any():
            break
        moments = pd.to_datetime(texts[left], format=one, errors="coerce", utc=True)
        naive = moments.tz_localize(None).to_numpy("datetime64[us]")
        seconds[left] = (naive - np.datetime64(0, "us")) / np.timedelta64(1, "s")
    return seconds[encoded.indices.to_numpy()]


def features(name: str, seconds: np.ndarray, with_time: bool) -> dict[str, np.ndarray]:
    days = seconds / _DAY
    found = {f"{name} (days)": days, f"{name} (weekday)": (np.floor(days) + 3) % 7}
    for cycle, length in {"year": 365.2425, **({"day": 1} if with_time else {})}.items():
        angle = 2 * np.pi * days / length
        found |= {f"{name} ({cycle} sin)": np.sin(angle), f"{name} ({cycle} cos)": np.cos(angle)}
    return found
