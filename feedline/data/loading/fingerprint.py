"""A digest of the data that survives copying: it holds no path and no time."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice
from stat import S_ISREG
from typing import Any

import numpy as np
from zlib_ng.zlib_ng import crc32

from feedline.data.columns.rows import Rows
from feedline.errors import FeedlineError

# Data up to this size is hashed whole. Of more, this much is, at even distances.
_BUDGET = 2**29
_PIECE = 2**18


def content_digest(files: Callable[[], Iterable[Any]], *, sparing: bool) -> str:
    """Every file's size, and the content. `sparing` reads little, for a quick trial."""
    step = max(sum(1 for _ in files()) // 256, 1) if sparing else 1
    sizes = np.fromiter(map(_size, islice(files(), 0, None, step)), np.int64)
    stride = int(sizes.sum()) // (_BUDGET >> 6 * sparing) + 1
    crc, pieces = crc32(sizes.data), 0
    for name, size in zip(islice(files(), 0, None, step), map(int, sizes), strict=True):
        starts = range(0, size, _PIECE)
        if wanted := starts[-pieces % stride :: stride]:
            with suppress(OSError), open(name, "rb", buffering=0) as file:  # noqa: PTH123
                for start in wanted:
                    file.seek(start)
                    crc = crc32(file.read(min(_PIECE, size - start)), crc)
        pieces += len(starts)
    return f"{crc:08x}"


def rows_digest(rows: Rows) -> str:
    """For a source that has no files."""
    crc = 0
    for values in rows.columns.values():
        for value in values:
            with suppress(ValueError, TypeError, RuntimeError):
                if not (array := np.asarray(value)).dtype.hasobject:
                    crc = crc32(array.tobytes(), crc)
    return f"{crc:08x}"


def check_same_data(
    saved: dict[str, Any],
    current: dict[str, Any],
    problem: str = "The data has changed since the run began",
    then: str = "saved",
    now: str = "now",
) -> None:
    for aspect, value in saved.items():
        if current.get(aspect) != value:
            name = (
                aspect if aspect in ("samples", "classes", "fields") else f"digest of the {aspect}"
            )
            raise FeedlineError(
                f"{problem}. The {name}: {then} {value}, {now} {current.get(aspect)}. "
                "Point dataset.path at the same data, or start a new run with model.weights."
            )


def _size(name: Any) -> int:
    try:
        stat = os.stat(name)  # noqa: PTH116 (a Path costs more than the call)
    except (OSError, ValueError):
        return 0
    return stat.st_size if S_ISREG(stat.st_mode) else 0
