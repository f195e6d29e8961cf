"""Images in `feedline check` and in an exported model."""

from collections import Counter
from typing import Any

import torch

from feedline.data.columns.rows import Rows
from feedline.data.fields.base import State
from feedline.data.fields.extras import ExportedInput, FieldAudit, standardised
from feedline.data.fields.image.decoding import MODES, ORIGINALS, Original
from feedline.data.spec import InputSpec

_MOST_SIZES_LISTED = 1000


class ImageAudit(FieldAudit):
    """Counts the sizes and the modes of the originals."""

    key = "images"

    def __init__(self, column: str) -> None:
        self._column = column + ORIGINALS
        self._originals: Counter[Original] = Counter()

    def add(self, rows: Rows) -> None:
        self._originals.update(map(Original._make, rows.columns[self._column].tolist()))

    def findings(self) -> dict[str, Any]:
        sizes, modes = Counter[str](), Counter[str]()
        for original, count in self._originals.items():
            sizes[f"{original.height} x {original.width}"] += count
            modes[MODES[original.mode]] += count
        sides = [side for original in self._originals for side in (original.height, original.width)]
        return {
            "sizes": dict(sizes.most_common(_MOST_SIZES_LISTED)),
            "different_sizes": len(sizes),
            "shortest_side": min(sides),
            "longest_side": max(sides),
            "modes": dict(modes.most_common()),
        }


class ExportedImage(ExportedInput):
    def __init__(self, spec: InputSpec, state: State) -> None:
        super().__init__(spec)
        self._state = state
        self._mean = torch.tensor(state["mean"])[:, None, None]
        self._std = torch.tensor(state["std"])[:, None, None]

    def preprocess(self, values: torch.Tensor) -> torch.Tensor:
        return standardised(values, self._mean, self._std)

    def takes(self) -> str:
        pixels = "floats from 0 to 1, batch x channels x height x width, upright"
        if self._state["augment"]["shows_all"]:
            return f"{pixels}; the whole image, stretched to `size`"
        return (
            f"{pixels}; shrink with area averaging until the image covers `cover`, then resize "
            "its largest centred crop to `size`"
        )

    def details(self) -> dict[str, Any]:
        return {"size": self._state["size"], "cover": self._state["cover"]}
