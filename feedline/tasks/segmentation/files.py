"""Writes predicted masks."""

import os
from pathlib import Path
from typing import Any

from PIL import Image

from feedline.errors import FeedlineError
from feedline.files.writing import FreeNames, replacing
from feedline.tasks.predictions import PredictionFiles
from feedline.tasks.review import pictures

_MOST_NAME_BYTES = 255


def _with_ending(stem: Path, ending: str) -> str:
    """The stem is cut where the name would otherwise be too long for the file system."""
    name = stem.name
    while len(os.fsencode(name + ending)) > _MOST_NAME_BYTES:
        name = name[:-1]
    return str(stem.with_name(name + ending))


class MaskFiles(PredictionFiles):
    """Masks as PNG files, named and nested like their images. The table lists their paths."""

    def __init__(self, output: Path, source: Path, *, is_black_and_white: bool) -> None:
        """`output` is the table, with the masks beside it, or else a folder for both."""
        is_table = output.suffix.lower() == ".csv"
        super().__init__(output if is_table else output / "predictions.csv")
        self._folder = output.with_name(f"{output.stem}_masks") if is_table else output
        self._source, self._is_black_and_white = source, is_black_and_white
        self._names = FreeNames()
        if source.is_dir() and self._folder.resolve().is_relative_to(source.resolve()):
            raise FeedlineError(f"{self._folder} lies inside the input. Name another output.")
        # Only the masks of an earlier prediction may be overwritten.
        if not self.table.is_file() and self._folder.is_dir() and any(self._folder.iterdir()):
            raise FeedlineError(f"{self._folder} holds other files. Name another output.")

    def write(self, sample: str | int, cells: list[Any]) -> list[Any]:
        (mask,) = cells
        picture = Image.fromarray(mask)
        if picture.mode == "L" and not self._is_black_and_white:
            picture.putpalette(pictures.PALETTE.tobytes())
        path = self._folder / self._free_name(Path(str(sample)))
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            picture.save(file, "PNG")
        return [str(path)]

    def _free_name(self, image: Path) -> str:
        is_inside = self._source in image.parents
        stem = (image.relative_to(self._source) if is_inside else Path(image.name)).with_suffix("")
        return self._names.take(lambda number: _with_ending(stem, f"{number}.png"))

    def describe(self) -> str:
        return f"{self.table}, masks to {self._folder}"
