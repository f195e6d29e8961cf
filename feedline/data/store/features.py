"""A frozen encoder's features: in a store where there is room for one, and otherwise in memory."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np

from feedline.cache import CacheEntry
from feedline.data.store import builder
from feedline.data.store.column_files import StoreWriter, mapped_columns
from feedline.files.writing import size_text

log = logging.getLogger(__name__)
_FEATURES, _PROBE = "features", "probe"
_STATE_BYTES = 2048


class FeatureTable:
    """Takes the features of `total` samples in their order, a batch at a time."""

    def __init__(self, total: int) -> None:
        self.total, self.count = total, 0
        self._in_memory: np.ndarray | None = None

    def append(self, features: np.ndarray) -> None:
        if self._in_memory is None:
            self._in_memory = np.empty((self.total, *features.shape[1:]), features.dtype)
        self._in_memory[self.count : self.count + len(features)] = features
        self.count += len(features)

    def values(self) -> np.ndarray:
        assert self._in_memory is not None
        return self._in_memory[: self.count]


class StoredFeatures(FeatureTable):
    """Goes on from what an earlier pass has left. The caller holds the entry's lock."""

    def __init__(
        self, total: int, entry: CacheEntry, title: str, probe: np.ndarray, tolerance: float
    ) -> None:
        """`probe` has the features of a few samples, which have just been computed.

        A key cannot see all that code depends on, such as a file that a transform reads. So
        stored features count only if their own probe is the same, within this share of its size.
        """
        super().__init__(total)
        self._entry, self._probe = entry, probe
        self._writer = StoreWriter(entry.folder, title)
        self._has_room = False
        self._committed_at = time.monotonic()
        if self._writer.was_damaged:
            log.warning(f"The store in {entry.folder} was damaged, and is built again.")
        if self._writer.progress and not _are_close(self._column(_PROBE), probe, tolerance):
            log.info("The model no longer gives the stored features, so they are computed again.")
            self._writer.clear()
        self.count = self._writer.progress["count"] if self._writer.progress else 0

    @property
    def is_on_disk(self) -> bool:
        return self._in_memory is None

    def append(self, features: np.ndarray) -> None:
        if self.is_on_disk and not self._has_room:
            with self._in_memory_if_it_fails():
                self._reserve(features[0].nbytes)
        if self.is_on_disk:
            with self._in_memory_if_it_fails():
                if not self.count:
                    self._writer.append(_PROBE, self._probe)
                self._writer.append(_FEATURES, features)
        if not self.is_on_disk:
            super().append(features)
            return
        self.count += len(features)
        is_time = time.monotonic() - self._committed_at > builder.SECONDS_BETWEEN_COMMITS
        if is_time or self.count == self.total:
            with self._in_memory_if_it_fails():
                self._writer.commit({"count": self.count})
            self._committed_at = time.monotonic()

    def values(self) -> np.ndarray:
        return self._column(_FEATURES) if self.is_on_disk else super().values()

    def _column(self, name: str) -> np.ndarray:
        return self._writer.files[name].mapped(self._entry.folder / name)

    def _reserve(self, sample_bytes: int) -> None:
        needed = self.total * sample_bytes + self._probe.nbytes + _STATE_BYTES
        self._has_room = self._entry.make_room(needed)
        if self._has_room:
            log.info(
                f"Computing features once into a store of about {size_text(needed)} in "
                f"{self._entry.folder}"
            )
        else:
            room = size_text(max(self._entry.room(), 0))
            self._move_to_memory(
                f"about {size_text(needed)} would be needed, and loader.cache_limit leaves {room}"
            )

    @contextmanager
    def _in_memory_if_it_fails(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._move_to_memory(f"it cannot be written ({error.strerror})")

    def _move_to_memory(self, reason: str) -> None:
        """All is removed: the disk may be full, and the run needs room for its checkpoints."""
        in_memory = np.empty((self.total, *self._probe.shape[1:]), self._probe.dtype)
        if self.count:
            in_memory[: self.count] = self._column(_FEATURES)
        self._in_memory = in_memory
        self._writer.clear()
        with suppress(OSError):
            self._entry.folder.rmdir()
        log.info(f"No store of features is kept: {reason}. They are held in memory.")


def finished_features(entry: CacheEntry, total: int) -> np.ndarray | None:
    """For a process that has not built the store, and needs no lock since it writes nothing."""
    features = mapped_columns(entry.folder).get(_FEATURES)
    return features if features is not None and len(features) == total else None


def _are_close(stored: np.ndarray, computed: np.ndarray, tolerance: float) -> bool:
    if stored.shape != computed.shape:
        return False
    return bool(np.linalg.norm(stored - computed) <= tolerance * np.linalg.norm(computed))
