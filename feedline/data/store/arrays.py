"""Arrays that are slow to make, such as a large file's parsed content, as a store of their own."""

from collections.abc import Callable
from contextlib import ExitStack, suppress

import numpy as np

from feedline.cache import CacheEntry, entry_if_writable
from feedline.data.store.column_files import StoreWriter, mapped_columns
from feedline.data.store.key import StoreKey

Arrays = dict[str, np.ndarray]
_STATE_BYTES = 2048


def stored_arrays(
    key: StoreKey, title: str, limit: float | str | None, make: Callable[[], Arrays]
) -> Arrays:
    """Mapped from the store, or made now. They stay in memory if the cache cannot take them."""
    entry = entry_if_writable(key.name, limit)
    if entry is None:
        return make()
    with ExitStack() as cleanup:
        cleanup.callback(entry.release)
        try:
            cleanup.enter_context(entry.building())
        except OSError:
            return make()
        cleanup.callback(_remove_if_empty, entry)
        return mapped_columns(entry.folder) or _written(make(), entry, title)


def _written(arrays: Arrays, entry: CacheEntry, title: str) -> Arrays:
    writer = StoreWriter(entry.folder, title)
    writer.clear()
    with suppress(OSError):
        if entry.make_room(sum(array.nbytes for array in arrays.values()) + _STATE_BYTES):
            for name, array in arrays.items():
                writer.append(name, array)
            writer.commit({})
            return {name: file.mapped(entry.folder / name) for name, file in writer.files.items()}
    writer.clear()  # The disk may be full, and the run needs room for its checkpoints.
    return arrays


def _remove_if_empty(entry: CacheEntry) -> None:
    with suppress(OSError):
        entry.folder.rmdir()
