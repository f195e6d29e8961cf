"""Windows over the rows of a table."""

import calendar
import tempfile
import warnings
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import Any

import numpy as np

from feedline.inference.export.script.batches import About, Batch, InputError, in_batches
from feedline.inference.export.script.cells import one_spelling
from feedline.inference.export.script.rows import read_rows
from feedline.inference.export.script.tables import ROWS_AT_ONCE, table_encoder, values_of

WINDOWS_AT_ONCE = 64
USE_FEEDLINE = "Mend the input, or use feedline predict, which sorts, fills and pads."
#: For each row the model's values and then its times, and for each series its rows' positions.
Series = tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]


@contextmanager
def series_in(source: Any, about: About) -> Iterator[Series]:
    """The rows wait in a temporary file, since those of one series may lie anywhere."""
    table, windows, (wanted,) = about["table"], about["windows"], about["inputs"]
    encode, width = table_encoder(wanted, about), wanted["shape"][-1]
    positions: dict[str, array[int]] = defaultdict(lambda: array("q"))
    count = 0
    with tempfile.TemporaryFile() as file:
        for rows in in_batches(read_rows(source, table), ROWS_AT_ONCE):
            values = values_of(rows, table)
            times = [values[name] for name in windows["times"]]
            columns = np.column_stack([encode(values, rows).samples, *times])
            file.write(columns.astype(np.float64).tobytes())
            for row in rows:
                name = str(row.cells[windows["series_at"]]) if windows["series"] else ""
                positions[one_spelling(name).removesuffix(".0")].append(count)
                count += 1
        if not count:
            raise InputError("The input has no samples.")
        file.flush()
        matrix = np.memmap(file, np.float64, "r").reshape(count, -1)
        series = {name: np.asarray(rows) for name, rows in positions.items()}
        check_order(matrix[:, width:], series, windows["times"])
        yield matrix[:, :width], matrix[:, width:], series


def check_order(times: np.ndarray, series: dict[str, np.ndarray], names: list[str]) -> None:
    """Of several columns of dates, one is the time, and the others may be mere attributes."""
    for column in times.T:
        if all((np.diff(column[rows]) >= 0).all() for rows in series.values()):
            return
    if names:
        raise InputError(f"{names[0]} is blank or out of order in a series. {USE_FEEDLINE}")


def window_reader(about: About) -> Callable[[Any], Iterator[Batch]]:
    """Every window of every series. Its id is the row that it is about."""
    length, horizon = about["windows"]["length"], about["windows"]["horizon"]

    def batches(source: Any) -> Iterator[Batch]:
        with series_in(source, about) as (values, _, series):
            for name, rows in series.items():
                if len(rows) < length:
                    warnings.warn(f"Series {name!r} has under {length} rows.", stacklevel=1)
                for starts in in_batches(range(len(rows) - length + 1), WINDOWS_AT_ONCE):
                    keys: list[list[Any]] = []
                    for place in (start + length - 1 + horizon for start in starts):
                        beyond = place if len(series) == 1 else f"{name}+{place - len(rows) + 1}"
                        keys.append([int(rows[place]) if place < len(rows) else beyond])
                    windows = values[rows[np.add.outer(starts, np.arange(length))]]
                    yield Batch(keys, [np.asarray(windows, about["inputs"][0]["dtype"])])

    return batches


def forecast_reader(about: About) -> Callable[[Any], Iterator[Batch]]:
    """One window for each series, which ends with its last target."""
    windows, steps = about["windows"], about["rows_ahead"]

    def batches(source: Any) -> Iterator[Batch]:
        with series_in(source, about) as (values, times, series):
            for batch in in_batches(series.items(), WINDOWS_AT_ONCE):
                keys: list[list[Any]] = []
                arrays = []
                for name, rows in batch:
                    name = name or windows["default_series"]
                    window, origin = last_window(values[rows], name, about)
                    later: list[Any] = [origin + step for step in steps]
                    if windows["spacing"]:
                        later = times_after(times[rows, 0], origin, name, about)
                    keys += [[name, step, time] for step, time in zip(steps, later, strict=True)]
                    arrays.append(window)
                yield Batch(keys, [np.array(arrays, about["inputs"][0]["dtype"])])

    return batches


def last_window(values: np.ndarray, name: str, about: About) -> tuple[np.ndarray, int]:
    """The model's input for one series, and the place of the last row that has a target."""
    windows, (wanted,) = about["windows"], about["inputs"]
    length, known = windows["length"], windows["known_columns"]
    is_blank = np.isnan(values[:, windows["target_columns"]])
    end = np.flatnonzero(~is_blank.all(axis=1)).max(initial=-1) + 1
    if end < length or is_blank[end - length : end].any():
        raise InputError(f"{name} must end in {length} rows with no blank target. {USE_FEEDLINE}")
    window = np.array(values[end - length : end - length + wanted["shape"][1]])
    is_gap = np.isnan(window[:, known])
    if len(window) < wanted["shape"][1] or (is_gap[length:].any(0) > is_gap[:length].any(0)).any():
        raise InputError(
            f"After the last target of {name}, add {wanted['shape'][1] - length} rows with the "
            "target blank, and with the columns that are known in advance filled in."
        )
    for column in set(range(window.shape[1])) - set(known):
        window[length:, column] = np.nan if column < len(wanted["numbers"]) else 0
    return window, int(end) - 1


def times_after(times: np.ndarray, origin: int, name: str, about: About) -> list[Any]:
    """The time of each step. The rows of the window must follow each other in the same way."""
    (unit, size), length = about["windows"]["spacing"], about["windows"]["length"]
    used = times[origin + 1 - length :][: about["inputs"][0]["shape"][1]]
    if unit == "number":
        counts = used
    elif unit == "second":
        counts = used * 86400
    elif unit == "month":
        counts = np.floor(used).astype(int).astype("datetime64[D]").astype("datetime64[M]")
    else:
        counts = np.busday_count("1970-01-01", np.floor(used).astype(int).astype("datetime64[D]"))
    if not (np.abs(np.diff(counts.astype(float)) / size - 1) < 0.1).all():
        raise InputError(f"The last rows of {name} have gaps or repeats in time. {USE_FEEDLINE}")
    amounts = [step * size for step in about["rows_ahead"]]
    if unit == "number":
        numbers = np.round(times[origin] + np.array(amounts), 9)
        return (numbers if (numbers % 1).any() else numbers.astype(int)).tolist()
    start = as_datetime(times[origin])
    at_month_end = unit == "month" and all(as_datetime(time + 1).day == 1 for time in times)
    later = [moved(start, unit, amount, at_month_end) for amount in amounts]
    has_time = times[origin] % 1 or (unit == "second" and size % 86400)
    return later if has_time else [moment.date() for moment in later]


def as_datetime(days: float) -> datetime:
    return datetime(1970, 1, 1) + timedelta(milliseconds=round(days * 86_400_000))


def moved(start: datetime, unit: str, amount: float, at_month_end: bool) -> datetime:
    """`unit` is second, month or business day."""
    if unit == "second":
        return start + timedelta(seconds=amount)
    if unit == "month":
        year, month = divmod(start.year * 12 + start.month - 1 + int(amount), 12)
        last_day = calendar.monthrange(year, month + 1)[1]
        return start.replace(year, month + 1, min(31 if at_month_end else start.day, last_day))
    day: Any = np.busday_offset(start.date(), int(amount), roll="backward").item()
    return datetime.combine(day, start.time())
