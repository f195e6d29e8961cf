"""What one COCO file holds, in arrays. A large file's arrays are kept in the store."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from feedline.data.store.arrays import Arrays


@dataclass(frozen=True)
class CocoFile:
    path: Path
    #: For each image: its file's name as it is written, its id, and the further fields asked for.
    file_names: list[str]
    image_ids: list[str]
    columns: dict[str, list[str]]
    category_names: list[str]
    category_ids: list[str]
    notes: list[str]
    #: Images x 2: the height and the width, or 0.
    sizes: np.ndarray
    #: Where each image's objects begin in the arrays below, and then where the last one's end.
    bounds: np.ndarray
    corners: np.ndarray
    #: Indices into `category_names`.
    categories: np.ndarray
    is_crowd: np.ndarray
    #: Objects x 2: where each one's shape begins and ends in `shapes`. It is empty for boxes.
    spans: np.ndarray
    shapes: np.ndarray

    def arrays(self) -> Arrays:
        arrays = {name: part for name, part in vars(self).items() if isinstance(part, np.ndarray)}
        texts = {name: part for name, part in vars(self).items() if isinstance(part, list | dict)}
        return arrays | {"texts": np.frombuffer(json.dumps(texts).encode(), np.uint8)}

    @classmethod
    def of_arrays(cls, path: Path, arrays: Arrays) -> Self:
        parts: dict[str, Any] = json.loads(arrays["texts"].tobytes()) | arrays
        del parts["texts"]
        return cls(path, **parts)

    def object_counts(self) -> list[int]:
        """For each category."""
        return np.bincount(self.categories, minlength=len(self.category_names)).tolist()
