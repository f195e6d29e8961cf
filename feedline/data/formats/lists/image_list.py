"""What every kind of list gives, be it text, JSON or a manifest: a line for each image."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from feedline.config.schema import DatasetConfig
from feedline.data.formats.infer.labels import CELL_SEPARATOR
from feedline.data.formats.lists.columns import Columns, ListHead, Training, choose_columns
from feedline.data.formats.lists.listed_paths import ListedPaths
from feedline.errors import FeedlineError
from feedline.files.names.parts import part_named


class NoImagesListed(FeedlineError):
    """The file is no list of images, or of none that can be found."""


class Line(NamedTuple):
    number: int
    path: str
    #: Its label cells with `CELL_SEPARATOR` between them, or its labels with `label_separator`.
    label: str
    #: Its cell in each column that the split goes by.
    split_cells: Sequence[str] = ()
    #: A manifest's lines each have their part.
    part: str | None = None


class ImageList(ABC):
    #: What the number of a line counts, for messages.
    unit = "line"
    #: What stands between two cells, if the list is delimited text.
    delimiter: str | None = None
    #: The columns in which a cell holds several values.
    array_names: Collection[str] = ()

    def __init__(self, file: Path, head: ListHead) -> None:
        self.file = file
        self.head = head

    @abstractmethod
    def lines(self, columns: Columns) -> Iterator[Line]: ...

    def columns(self, config: DatasetConfig, training: Training) -> Columns:
        return choose_columns(self.head, config, training)

    def first_images(self) -> list[str]:
        return list(map(self.head.paths.example, self.head.cells(self.head.path_column)))

    def label_names(self, columns: Columns) -> list[str]:
        """A name for each cell in a line's label."""
        return columns.label_names

    def label_separator(self, columns: Columns) -> str | None:
        """What can only stand between two labels of a line, if anything."""
        return "," if columns.lists_labels else None


def line_from(number: int, cells: list[str], columns: Columns, paths: ListedPaths) -> Line:
    part = None if columns.part is None else part_named(cells[columns.part])
    return Line(
        number,
        paths.complete(cells[columns.path], part),
        CELL_SEPARATOR.join([cells[column] for column in columns.labels]),
        [cells[column] for column in columns.for_split.values()] if columns.for_split else (),
    )
