"""The user's own objects, which `dataset.factory` names or makes.

They may be anything with a length and items, an iterable, a generator function, arrays such as
`(X, y)`, or a DataFrame. A dict or a tuple of those gives the parts.
"""

from pathlib import Path
from typing import Any, Literal

from feedline import (
    Auto,
    DatasetConfig,
    FeedlineError,
    IndexedSource,
    StreamedSource,
    resolve_reference,
)
from feedline.data.formats import TableHints, object_sources

_KEY = "dataset.factory"


def reads_archive(path: Path) -> bool:
    """The user's function gets it as it is."""
    return True


def sources(
    config: DatasetConfig,
    *,
    factory: Any,
    columns: list[str],
    decimal: Literal["auto", "point", "comma"] = "auto",
    day_first: Auto | bool = "auto",
    missing: list[str] | None = None,
    numeric: list[str] | None = None,
    categorical: list[str] | None = None,
) -> dict[str, IndexedSource | StreamedSource]:
    if factory is None:
        raise FeedlineError(f"{_KEY} is not set. Name what gives your data: {_KEY}=module:callable")
    hints = TableHints(decimal, day_first, missing or (), numeric or (), categorical or ())
    return object_sources(resolve_reference(factory, _KEY), config, columns, hints)
