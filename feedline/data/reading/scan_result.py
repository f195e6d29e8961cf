"""What one pass over the data learns: counts, targets, categories and damage."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from zlib_ng.zlib_ng import crc32

from feedline.data.columns.positions import pieces
from feedline.data.columns.rows import Rows
from feedline.data.reading.combined import Joined
from feedline.data.reading.layout import CATEGORIES, NUMBERS, TARGET, Codebook, Layout
from feedline.data.source import Field
from feedline.data.store.column_files import Store


@dataclass
class Survey:
    codebook: Codebook
    #: The positions passed so far.
    count: int = 0
    #: Each position's target as the codebook has it; NaN where there is none.
    target_pieces: list[np.ndarray] = field(default_factory=list)
    damaged: dict[int, str] = field(default_factory=dict)
    #: The part and the size of each shard of a stream.
    shards: list[tuple[str, int]] = field(default_factory=list)
    #: The parts that were not read to their end.
    cut_short: list[str] = field(default_factory=list)
    #: What the samples take in memory as the source gives them.
    bytes: int = 0
    checksums: dict[str, int] = field(default_factory=dict)
    revised: bool = False
    #: Set when the pass is complete.
    content: str | None = None
    #: With `dataset.limit`, the only positions to use.
    chosen: np.ndarray | None = None
    store: Store | None = None
    stored: int = 0

    def add(self, rows: Rows, end: int) -> tuple[Rows, np.ndarray]:
        """Take in the positions up to `end`. Gives the intact rows, encoded, and all targets."""
        self.damaged |= rows.damaged
        if NUMBERS in rows.columns:
            # Before encoding, which depends on how the source is cut into chunks.
            self._add_to_checksum(NUMBERS, np.fmax(rows.columns[NUMBERS], -np.inf))
        rows = self.codebook.encode(rows, learn=True)
        found = rows.columns.get(TARGET) if len(rows) else None
        targets = np.full((end - self.count, *(() if found is None else found.shape[1:])), np.nan)
        if found is not None:
            targets[rows.ids - self.count] = found
        self.target_pieces.append(targets)
        self.count = end
        if CATEGORIES in rows.columns and len(rows):
            self._add_to_checksum(CATEGORIES, rows.columns[CATEGORIES])
        return rows.intact(), targets

    def _add_to_checksum(self, name: str, values: np.ndarray) -> None:
        self.checksums[name] = crc32(np.ascontiguousarray(values).data, self.checksums.get(name, 0))

    @property
    def targets(self) -> np.ndarray:
        if len(self.target_pieces) != 1:
            shape = max((piece.shape[1:] for piece in self.target_pieces), default=())
            # A damaged row does not know how many targets the others have.
            pieces = [
                piece if piece.shape[1:] == shape else np.full((len(piece), *shape), np.nan)
                for piece in self.target_pieces
            ]
            self.target_pieces = [np.concatenate(pieces or [np.empty(0)])]
        return self.target_pieces[0]

    def bounds(self, source: Joined) -> dict[str, range]:
        if source.is_indexed:
            return source.bounds
        bounds, start = {}, 0
        for part in source.parts:
            bounds[part] = range(start, start + sum(size for of, size in self.shards if of == part))
            start = bounds[part].stop
        return bounds

    def state_dict(self, source: Joined) -> dict[str, Any]:
        return {
            **{name: getattr(self, name) for name in _PLAIN},
            "damaged": list(self.damaged.items()),
            "codebook": self.codebook.state_dict(),
            "fields": [asdict(one) for one in source.layout.fields],
            "notes": source.notes,
            "inferred": source.inferred,
        }

    @classmethod
    def restore(cls, state: dict[str, Any], source: Joined, most_categories: int) -> "Survey":
        if state["revised"] and state["content"] is None:
            source.revise()
        elif state["revised"]:
            source.layout = Layout(
                [Field(one["name"], one["kind"], one["role"]) for one in state["fields"]]
            )
            source.notes, source.inferred = state["notes"], state["inferred"]
        codebook = Codebook(source.layout, most_categories, state["codebook"])
        return cls(
            codebook, damaged=dict(state["damaged"]), **{name: state[name] for name in _PLAIN}
        )


def present(targets: np.ndarray) -> np.ndarray:
    """Which samples have their target, or all of their targets."""
    found = np.empty(len(targets), bool)
    for piece in pieces(len(targets)):
        found[piece] = ~np.isnan(targets[piece]).any(axis=tuple(range(1, targets.ndim)))
    return found


_PLAIN = ("count", "shards", "bytes", "checksums", "revised", "content")
