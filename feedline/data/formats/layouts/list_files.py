"""Finds the lists that lie beside images, and tells which gives the labels and which the parts."""

import logging
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from feedline.config.schema import DatasetConfig
from feedline.data.formats.images.names import is_image_name, one_form, part_of_list, part_of_path
from feedline.data.formats.lists.columns import Columns, Training
from feedline.data.formats.lists.image_list import ImageList, NoImagesListed
from feedline.data.formats.lists.listed_paths import ImageIndex, ListOptions
from feedline.data.formats.lists.opening import images_near, may_list_images, open_list
from feedline.data.formats.lists.source import has_folder_labels, only_file
from feedline.data.formats.tables.typed.workbook.signature import is_named_like_workbook
from feedline.errors import FeedlineError, counted
from feedline.files.names.parts import PARTS, part_named
from feedline.files.survey import survey

log = logging.getLogger(__name__)
_LIST_NAME = re.compile(r"(?i).*\.(txt|csv|tsv|lst|json|jsonl|ndjson|manifest|parquet)(\.gz)?")
# A sample submission has the shape of a list, and labels that mean nothing.
_NO_LIST = re.compile(r"(?i)submi|readme|licen[sc]e|prediction")
_JOINED_PARTS = re.compile(r"(?i)train[\W_]?val")
_DEPTH = 2
# A folder with more has a file for each image, as annotations of boxes do.
_MOST_IN_A_FOLDER = 40
_MOST_OPENED = 60


@dataclass(frozen=True, eq=False)
class FoundList:
    images: ImageList
    columns: Columns
    #: The part that its name, or its folder's, stands for.
    part: str | None

    @property
    def has_labels(self) -> bool:
        return self.columns.has_labels


@dataclass(frozen=True)
class FoundLists:
    lists: list[FoundList] = field(default_factory=list)
    #: Why each other file is no list, after the part that it is named for.
    failures: list[tuple[str | None, FeedlineError]] = field(default_factory=list)

    def of(self, part: str | None) -> list[FoundList]:
        """A list such as trainval.txt is the training list if there is no other."""
        named = [found for found in self.lists if found.part == part]
        joined = [found for found in self.lists if _JOINED_PARTS.match(found.images.file.name)]
        if part == "train":
            return named or joined
        return [found for found in named if found not in joined]

    def for_training(self) -> list[FoundList]:
        """Those that could label the training images, of the likeliest kind that there is."""
        named, unnamed = self.of("train"), self.of(None)
        return (
            _labelled(named)
            or _labelled(unnamed)
            or [found for found in named or unnamed if has_folder_labels(found.images)]
        )

    def for_part(self, part: str) -> FoundList | None:
        return the_one(_labelled(self.of(part)) or self.of(part))

    def dividing(self) -> list[FoundList]:
        """The lists that give parts: one for each, or one with a column of them."""
        named = [found for part in PARTS if (found := self.for_part(part))]
        if len(named) > 1 and self.of("train"):
            return named
        with_column = [found for found in self.of(None) if found.columns.part is not None]
        return with_column if len(with_column) == 1 else []


def find_lists(
    root: Path,
    config: DatasetConfig,
    options: ListOptions,
    *,
    skip: Collection[str] = (),
    images: Path | None = None,
    depth: int = _DEPTH,
    without: Collection[Path] = (),
    in_workbooks: bool = False,
) -> FoundLists:
    """The files near the top of `root` that list existing images.

    `skip` names folders to stay out of, and `without` files. Names are searched for in `images`,
    or else in `root`. With `in_workbooks`, those are opened and no other files.
    """
    found = FoundLists()
    nearby = ImageIndex.of_some(images or root)
    is_named = is_named_like_workbook if in_workbooks else _LIST_NAME.fullmatch
    for relative in list(_candidates(root, skip, depth, is_named))[:_MOST_OPENED]:
        path = root / relative
        if path in without:
            continue
        part = part_of_list(path.name) or part_of_path(relative)
        try:
            found.lists.append(open_found(path, part, config, options, nearby))
        except FeedlineError as error:
            found.failures.append((part, error))
    return found


def open_found(
    path: Path,
    part: str | None,
    config: DatasetConfig,
    options: ListOptions,
    nearby: ImageIndex | None = None,
) -> FoundList:
    nearby = nearby or images_near(path)
    is_likely = options.root or options.extension or may_list_images(path, config, nearby)
    images = open_list(path, config, options, nearby, part) if is_likely else None
    if not images or not any(map(is_image_name, images.first_images())):
        raise NoImagesListed(f"{path} lists no images that exist.")
    try:
        return FoundList(images, images.columns(config, Training()), part)
    except FeedlineError:
        if part != "test":
            raise
    # A test list may lack the columns that the settings name.
    return FoundList(images, Columns(images.head.names, False, images.head.path_column), part)


def the_one(lists: list[FoundList]) -> FoundList | None:
    """The same list may be there as text and as JSON."""
    first_of: dict[tuple[Path, str], FoundList] = {}
    for found in lists:
        file = found.images.file
        first_of.setdefault((file.parent, file.name.partition(".")[0]), found)
    if not first_of:
        return None
    only_file([found.images.file for found in first_of.values()])
    return lists[0]


class ListedParts:
    """Each image's part, as lists give it."""

    def __init__(self, lists: Iterable[FoundList]) -> None:
        self._part_of: dict[str, str] = {}
        self.files: list[Path] = []
        twice = []
        for found in lists:
            self.files.append(found.images.file)
            for path, part in paths_and_parts(found):
                earlier = self._part_of.get(path_key(path), part)
                self._part_of[path_key(path)] = max(earlier, part, key=PARTS.index)
                if earlier != part:
                    twice.append(path)
        if twice:
            log.warning(
                f"{counted(len(twice), 'image')} listed twice, in different parts: held out, and "
                f"not trained on. The first is {twice[0]}."
            )

    def part_of(self, path: str) -> str | None:
        return self._part_of.get(path_key(path))


def paths_and_parts(found: FoundList) -> Iterator[tuple[str, str]]:
    columns = found.columns
    has_column = columns.part is not None and columns.names[columns.part] in columns.for_split
    for line in found.images.lines(columns):
        part = part_named(line.split_cells[-1]) if has_column else None
        yield line.path, part or found.part or "train"


def path_key(path: str) -> str:
    return one_form(os.path.abspath(path))  # noqa: PTH100 (it also folds .. away)


def _labelled(lists: list[FoundList]) -> list[FoundList]:
    return [found for found in lists if found.has_labels]


def _candidates(
    root: Path, skip: Collection[str], depth: int, is_named: Callable[[str], object]
) -> Iterator[str]:
    for folders, files in survey(root, depth, skip):
        names = [name for name in filter(is_named, files) if not _NO_LIST.search(name)]
        if len(names) <= _MOST_IN_A_FOLDER:
            yield from ("/".join([*folders, name]) for name in names)
