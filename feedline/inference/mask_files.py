"""Predicted masks as PNG files, named and nested like their images."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import numpy as np
from PIL import Image

from feedline.errors import FeedlineError
from feedline.files.writing import replacing
from feedline.tasks.pictures import PALETTE


@dataclass
class MaskFolder:
    folder: Path
    source: Path
    _written: set[str] = field(default_factory=set)

    def check(self, *, has_table: bool) -> None:
        """Only the masks of an earlier prediction may be overwritten."""
        if self.source.is_dir() and self.folder.resolve().is_relative_to(self.source.resolve()):
            raise FeedlineError(f"{self.folder} lies inside the input. Name another output.")
        if not has_table and self.folder.is_dir() and any(self.folder.iterdir()):
            raise FeedlineError(f"{self.folder} holds other files. Name another output.")

    def write(self, image: str | int, mask: np.ndarray, values: Sequence[int]) -> Path:
        name = Path(str(image))
        is_inside = self.source.is_dir() and name.is_relative_to(self.source)
        stem = (name.relative_to(self.source) if is_inside else Path(name.name)).with_suffix("")
        names = (f"{stem}{f'_{number}' if number > 1 else ''}.png" for number in count(1))
        path = self.folder / (
            free := next(one for one in names if one.lower() not in self._written)
        )
        self._written.add(free.lower())
        picture = Image.fromarray(mask)
        if mask.dtype == np.uint8 and tuple(values) != (0, 255):
            picture.putpalette(PALETTE.tobytes())
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            picture.save(file, "PNG")
        return path
