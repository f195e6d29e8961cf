"""Opens a list of images with the reader for its kind, which its first characters tell."""

import re
from functools import partial
from pathlib import Path

from feedline.config.schema import DatasetConfig
from feedline.data.fields.image.decoding import EXTENSIONS
from feedline.data.formats.images.names import is_list_folder, part_of_list
from feedline.data.formats.lists.image_list import ImageList
from feedline.data.formats.lists.json.json_list import open_entries, open_json
from feedline.data.formats.lists.list_text import ListText
from feedline.data.formats.lists.listed_paths import ImageIndex, ListOptions, ways_to_images
from feedline.data.formats.lists.text.map_file import MapFile
from feedline.data.formats.lists.text.map_layout import infer_layout
from feedline.data.formats.lists.text.sheet_text import SheetText
from feedline.data.formats.tables.opening import is_parquet
from feedline.data.formats.tables.typed.workbook.signature import is_workbook
from feedline.files.system import real_path

# JSON allows no comment or code fence above it, but it must not be cut at its commas either.
_JSON_START = re.compile(r'(\s*+(//|#|```).*+)*+\s*+(\{\s*+["}]|\[\s*+[\[\]{"])')
_START_CHARACTERS = 2**12
_CHARACTERS_SEARCHED = 2**16
_MOST_LIST_FOLDERS = 2


def open_list(
    path: Path,
    config: DatasetConfig,
    options: ListOptions,
    nearby: ImageIndex | None = None,
    part: str | None = None,
) -> ImageList:
    """`nearby` has the images to search for names that are no paths. `part` is where they are."""
    nearby = nearby or images_near(path)
    part = part or part_of_listed(path)
    ways = ways_to_images(path, part, nearby, options, config)
    if is_parquet(path):
        # Other lists need not wait for the Parquet library to load.
        from feedline.data.formats.lists.json.parquet_entries import parquet_entries

        return open_entries(path, [partial(parquet_entries, path, config)], ways, config)
    if is_workbook(path):
        sheet = SheetText.of_workbook(path, config, options.header)
        return MapFile(sheet, infer_layout(sheet, ways, config, options.header))
    text = ListText.of(path, config)
    if _JSON_START.match(text.start(_START_CHARACTERS)):
        return open_json(text, ways, config)
    return MapFile(text, infer_layout(text, ways, config, options.header))


def part_of_listed(path: Path) -> str | None:
    # A sample submission lists the test images, whose ids the training images may have too.
    return part_of_list(path.name) or ("test" if "submi" in path.name.lower() else None)


def may_list_images(path: Path, config: DatasetConfig, nearby: ImageIndex) -> bool:
    """A quick test that spares most tables from being read as lists."""
    if is_parquet(path) or is_workbook(path):
        return bool(nearby.paths)
    start = ListText.of(path, config).start(_CHARACTERS_SEARCHED).lower()
    return any(extension in start for extension in EXTENSIONS) or bool(nearby.paths)


def images_near(path: Path) -> ImageIndex:
    """Those below the list's folder or, for a folder such as meta/, below the one above it."""
    folder = path.parent
    for _ in range(_MOST_LIST_FOLDERS):
        if not is_list_folder(real_path(folder).name):
            break
        folder = folder_above(folder)
    return ImageIndex.of_some(folder)


def folder_above(folder: Path) -> Path:
    return folder / ".." if folder.name in ("", "..") else folder.parent
