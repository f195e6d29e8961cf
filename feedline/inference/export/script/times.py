"""Dates and times, and the numbers that they become."""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from feedline.inference.export.script.batches import About

DAY = 86400
CLOCKS = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p", "%I:%M%p", "%H:%M:%S%z")
CLOCK = re.compile(
    r"(?:(?P<days>-?\d{1,9}) days?,? ?)?\+?"
    r"(?P<hours>\d{1,4}):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:\.\d+)?))?"
    r" ?(?P<half>[AaPp])?(?:\.?[Mm]\.?)?",
    re.ASCII,
)


def read_date(cell: str | float, column: About) -> list[float]:
    """The days since 1970, the weekday, and the place in the year and in the day as circles."""
    days = date_to_seconds(str(cell), column["format"]) / DAY
    numbers = [days, (math.floor(days) + 3) % 7, *on_circle(days / 365.2425)]
    return [*numbers, *on_circle(days)] if column["has_time"] else numbers


def on_circle(turns: float) -> list[float]:
    return [math.sin(2 * math.pi * turns), math.cos(2 * math.pi * turns)]


@lru_cache(maxsize=4096)
def date_to_seconds(text: str, form: str) -> float:
    """Since 1970. A date without a time zone is in UTC."""
    if form == "milliseconds" and re.fullmatch(r"-?\d+(\.\d*)?", text):
        return float(text) / 1000
    moment = start_of_period(text) if form == "period" else None
    moment = moment or to_datetime(text.replace(" UTC", ""), form)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def to_datetime(text: str, form: str) -> datetime:
    """In the format of the training data, with or without a time of day, or else in ISO 8601."""
    if text[4:5] == "-":
        with suppress(ValueError):
            return datetime.fromisoformat(text)
    forms = [form, form.replace("%b", "%B"), form.replace("%B", "%b")]
    if "%" not in form:
        forms = ["%Y-%m-%d", "%Y/%m/%d", "%Y-%m"]
    endings = ["", *(gap + clock for gap in (" ", ", ") for clock in CLOCKS)]
    for day in dict.fromkeys(forms):
        for ending in [""] if "%H" in day else endings:
            with suppress(ValueError):
                return datetime.strptime(text, day + ending)
    raise ValueError(f"a date in the format {form}")


def start_of_period(text: str) -> datetime | None:
    """Of a half-year, a quarter, a month or a week, as in 2020Q1 or 2020-01-06/2020-01-12."""
    if span := re.fullmatch(r"(\d{4}-\d\d-\d\d)/\d{4}-\d\d-\d\d", text):
        return to_datetime(span[1], "ISO8601")
    year, part = r"(?P<year>(1[6-9]|2[01])\d\d)", r"(?P<unit>[HSQMW])(?P<number>\d\d?)"
    text = text.upper()
    match = re.fullmatch(f"{year}[-_/: ]?{part}", text) or re.fullmatch(f"{part}[-_/ ]{year}", text)
    if not match:
        return None
    before = int(match["number"]) - 1
    if match["unit"] == "W":
        first_monday = datetime.fromisocalendar(int(match["year"]), 1, 1)
        return first_monday + timedelta(weeks=before) if before < 53 else None
    month = before * {"H": 6, "S": 6, "Q": 3, "M": 1}[match["unit"]] + 1
    return datetime(int(match["year"]), month, 1) if 1 <= month <= 12 else None


def read_clock(cell: str | float, column: About) -> list[float]:
    """A duration in seconds, or a time of day in hours and as a circle."""
    match = CLOCK.fullmatch(re.sub(r"^(-?\d+ days?)$", r"\1 0:00", str(cell)))
    if not match:
        raise ValueError("a time such as 13:45")
    days, hours, minutes, seconds = (float(amount or 0) for amount in match.groups()[:4])
    half = (match["half"] or "").lower()
    if half == "p" and hours != 12:
        hours += 12
    elif half == "a" and hours == 12:
        hours = 0
    seconds += days * DAY + hours * 3600 + minutes * 60
    return [seconds / 3600, *on_circle(seconds / DAY)] if column["has_time"] else [seconds]
