"""Gives decoded rows for positions: from the store where it has them, else from the source."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from feedline.data.columns.rows import Rows, join
from feedline.data.fields.image.decoding import Decoder
from feedline.data.reading.combined import Joined
from feedline.data.reading.layout import Codebook
from feedline.data.targets.masks import decode_masks
from feedline.errors import FeedlineError, counted

# Positions to read or, from a stream, rows whose images are still encoded.
Group = np.ndarray | Rows


class Gatherer(Protocol):
    def gather(self, positions: np.ndarray) -> Rows: ...


@dataclass
class SourceReader:
    source: Joined
    decoder: Decoder

    def __call__(self, group: Group, seed: int = 0) -> Rows:
        rows = group if isinstance(group, Rows) else self.source.read(group, seed)
        layout = self.source.layout
        rows = self.decoder.decode_rows(rows, layout.images, self.source.locate)
        if layout.has_mask and len(rows):
            rows = decode_masks(rows, layout.images[0], self.decoder, self.source.locate)
        return rows


@dataclass
class Reader:
    from_source: SourceReader
    codebook: Codebook
    store: Gatherer | None = None
    #: The store has the positions below this.
    stored: int = 0

    def load(self, group: Group, seed: int = 0) -> Rows:
        if isinstance(group, Rows):
            return _whole(self.from_source(group))
        in_store = group < self.stored
        if self.store and in_store.all():
            return self.store.gather(group)
        rows = self.codebook.encode(_whole(self.from_source(group[~in_store], seed)))
        if not self.store or not in_store.any():
            return rows
        place = np.argsort(np.argsort(~in_store, kind="stable"))
        return join([self.store.gather(group[in_store]), rows]).take(place)


@dataclass
class Held:
    """Rows in memory, for a stream that must be read by position and has no store."""

    rows: Rows

    def gather(self, positions: np.ndarray) -> Rows:
        return self.rows.take(np.searchsorted(self.rows.ids, positions))


def damage_error(damaged: dict[int, str], *, complete: bool = True) -> FeedlineError:
    count = ("" if complete else "At least ") + counted(len(damaged), "sample")
    lines = [f"  {why}" for _, why in sorted(damaged.items())[:10]]
    if len(damaged) > len(lines):
        lines.append("  `feedline check` with the same settings lists them all.")
    remedy = "Mend or remove them, or leave them out with dataset.on_error=skip."
    return FeedlineError("\n".join([f"{count} cannot be read:", *lines, remedy]))


def _whole(rows: Rows) -> Rows:
    if rows.damaged:
        raise damage_error(rows.damaged, complete=False)
    return rows
