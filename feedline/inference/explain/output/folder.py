"""The folder that an explanation is written to. It replaces nothing but an earlier one's files."""

import csv
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from PIL import Image

from feedline.addresses import shown
from feedline.data.loading.data import Data
from feedline.errors import FeedlineError
from feedline.files.spreadsheets import write_rows
from feedline.files.system import is_folder
from feedline.files.writing import FreeNames, move, write_text
from feedline.inference.explain.findings import Findings
from feedline.inference.explain.output.page import MOST_PICTURES, render
from feedline.inference.explain.output.tables import (
    CONTRIBUTIONS,
    IMPORTANCE,
    PICTURE_LIST,
    TOP_WORDS,
    WORDS,
    tables_of,
)
from feedline.reporting.pages.rendering import in_base64, is_own_page

PAGE, PICTURES = "explain.html", "heatmaps"
_TABLES = (IMPORTANCE, CONTRIBUTIONS, PICTURE_LIST, WORDS, TOP_WORDS)
_THUMBNAIL_SIZE = (720, 360)


@contextmanager
def output_folder(path: Path) -> Iterator["OutputFolder"]:
    """An explanation that fails leaves the folder as it was."""
    _check_may_be_replaced(path)
    is_new = not path.exists()
    staging = path / f".{uuid.uuid4().hex[:16]}.partial"
    staging.mkdir(parents=True)
    try:
        yield OutputFolder(path, staging)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
        if is_new:
            with suppress(OSError):  # Only an empty folder goes.
                path.rmdir()


def _check_may_be_replaced(path: Path) -> None:
    if path.exists() and not path.is_dir():
        raise FeedlineError(f"output={path} is a file. Name a folder.")
    if (path / PAGE).is_file() and is_own_page(path / PAGE, "explain"):
        return
    for name in (PAGE, PICTURES, *_TABLES):
        if os.path.lexists(path / name):
            raise FeedlineError(
                f"{path / name} exists, and is not from feedline explain. Name another output."
            )


class OutputFolder:
    def __init__(self, path: Path, staging: Path) -> None:
        """All is written to `staging`, and moves to `path` once it is complete."""
        self.path, self._staging = path, staging
        self._data_folders: list[Path] = []
        self._names = FreeNames()

    def take_data_of(self, data: Data) -> None:
        """Pictures are nested as the files are below this data's folders."""
        dataset = data.source.opened.config
        named = (dataset.val_path, dataset.path, dataset.options.get("root"))
        paths = [_absolute(path) for path in named if path and isinstance(path, str)]
        for path in paths:
            if self.path.resolve().is_relative_to(path.resolve()):
                raise FeedlineError(
                    f"{self.path} lies inside {path}, where its files would pass for data. "
                    "Name another output."
                )
        folders = (path if is_folder(path) else path.parent for path in paths)
        self._data_folders = [_absolute(shown(str(folder))) for folder in folders]

    def nested(self, file: str) -> Path:
        """A sample's path below the data's folder or, if it lies elsewhere, below its own."""
        path = _absolute(file)
        folders = [folder for folder in self._data_folders if folder in path.parents]
        return path.relative_to(folders[0] if folders else path.parent.parent)

    def save_picture(self, picture: Image.Image, sample: Any, input_name: str) -> str:
        """Gives its path below the folder."""
        stem = self.nested(sample).with_suffix("") if isinstance(sample, str) else Path(str(sample))
        ending = "_" + re.sub(r"\W", "_", input_name)[:40] if input_name else ""
        start = f"{PICTURES}/{stem.as_posix()}{ending}"
        name = self._names.take(lambda number: f"{start}{number}.png")
        (self._staging / name).parent.mkdir(parents=True, exist_ok=True)
        picture.save(self._staging / name, "PNG")
        return name

    def thumbnail(self, picture: Image.Image) -> str | None:
        """Of the picture that was saved last, as a JPEG in base64. None once the page is full."""
        if len(self._names) > MOST_PICTURES:
            return None
        small = picture.copy()
        small.thumbnail(_THUMBNAIL_SIZE)
        return in_base64(small, "jpeg", quality=85)

    def write(self, findings: Findings) -> list[str]:
        """Gives the names of what lies beside the page."""
        tables = tables_of(findings)
        for name, rows in tables.items():
            write_rows(self._staging / name, rows)
        write_text(self._staging / PAGE, render(findings))
        self._put_in_place()
        return [*tables, *([f"{PICTURES}{os.sep}"] if self._names else [])]

    def _put_in_place(self) -> None:
        new_files = sorted(
            (
                file.relative_to(self._staging)
                for file in self._staging.rglob("*")
                if file.is_file()
            ),
            # The page and the list say which files are an explanation's, so they move first.
            key=lambda name: (name != Path(PAGE), len(name.parts)),
        )
        earlier = {Path(PAGE), *map(Path, _TABLES), *self._earlier_pictures()}
        for name in new_files:
            if name not in earlier and os.path.lexists(self.path / name):
                raise FeedlineError(
                    f"{self.path / name} is not from feedline explain. Name another output."
                )
        for name in earlier.difference(new_files):
            (self.path / name).unlink(missing_ok=True)
        for name in new_files:
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            move(self._staging / name, self.path / name)

    def _earlier_pictures(self) -> list[Path]:
        """The list may have been edited, so it can name nothing outside the pictures' folder."""
        if not (self.path / PICTURE_LIST).is_file():
            return []
        with (self.path / PICTURE_LIST).open(
            encoding="utf-8", errors="replace", newline=""
        ) as file:
            names = [Path(row.get("heatmap") or "") for row in csv.DictReader(file)]
        inside = self.path.resolve() / PICTURES
        return [
            name
            for name in names
            if name.suffix == ".png" and (self.path / name).resolve().is_relative_to(inside)
        ]


def _absolute(path: str) -> Path:
    # Unlike `Path.absolute`, this folds `..` away, so that no picture lands outside the folder.
    return Path(os.path.normpath(Path(path).expanduser().absolute()))
