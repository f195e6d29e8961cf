"""The file that names a data set's classes and parts: a YAML file, or Darknet's obj.data.

It is only ever read as text. Its `download`, which may be a script, is ignored.
"""

import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from feedline.config.schema import DatasetConfig
from feedline.data.formats.layouts.boxes.yolo.locating import locate
from feedline.data.formats.tables.text.pieces import read_text
from feedline.errors import FeedlineError, first_line, listing
from feedline.files.listing import list_folder
from feedline.files.names.parts import part_named
from feedline.files.reading import read_file
from feedline.files.system import is_file

_YAML_SUFFIXES = (".yaml", ".yml")
_START_BYTES = 2**18
#: A model's YAML file has `nc` too, but no part.
_YAML_KEYS = re.compile(
    r"""(?ms)(^|[{,]\s*)["']?names["']?\s*:|^train\s*:.*^nc\s*:|^nc\s*:.*^train\s*:"""
)
_DARKNET_KEYS = re.compile(r"(?m)^[ \t]*(names|train)[ \t]*=")
_NOTHING = ("", "~", "null", "None")
_NAMES_FILES = ("classes.txt", "_darknet.labels")


@dataclass(frozen=True)
class Classes:
    """Without names, a class is known by its number."""

    names: tuple[str, ...] = ()
    #: The number that each name has in the label files.
    ids: tuple[int, ...] = ()
    file: Path | None = field(default=None, compare=False)

    @cached_property
    def labels(self) -> dict[int, int]:
        """For each id, the index of its name."""
        return {number: label for label, number in enumerate(self.ids)}


@dataclass(frozen=True)
class Description:
    file: Path = field(compare=False)
    classes: Classes
    #: The folders and lists of each part, as they are written.
    parts: dict[str, list[str]]
    #: The folder that those start from, as it is written.
    root: str = ""
    keypoint_numbers: int = 0


def is_description(file: Path) -> bool:
    suffix = file.suffix.casefold()
    if suffix not in (*_YAML_SUFFIXES, ".data") or not is_file(file):
        return False
    start = read_file(file, 0, _START_BYTES).decode("utf-8-sig", "replace").replace("\0", "")
    keys = _YAML_KEYS if suffix in _YAML_SUFFIXES else _DARKNET_KEYS
    return bool(keys.search(start.lstrip("\ufffd")))


def descriptions_in(folder: Path, config: DatasetConfig) -> list[Description]:
    """Those that differ from each other. A YAML file comes before Darknet's."""
    names = list_folder(folder).files
    for suffixes in (_YAML_SUFFIXES, (".data",)):
        files = [folder / name for name in names if name.casefold().endswith(suffixes)]
        found = [read_description(file, config) for file in filter(is_description, files)]
        if found := [one for place, one in enumerate(found) if one not in found[:place]]:
            return [one for one in found if one.parts] or found
    return []


def read_description(file: Path, config: DatasetConfig) -> Description:
    text = read_text(file, config)
    keys = _yaml_keys(text, file) if file.suffix.casefold() in _YAML_SUFFIXES else _pairs(text)
    parts: dict[str, list[str]] = {}
    for key, value in keys.items():
        if (part := part_named(key)) and key != "eval" and (paths := _texts(value, key, file)):
            parts.setdefault(part, []).extend(paths)
    root = next(iter(_texts(keys.get("path", ""), "path", file)), "")
    classes = _classes(keys.get("names", ""), file, config)
    return Description(file, classes, parts, root, _keypoint_numbers(keys, file))


def classes_in(folder: Path, config: DatasetConfig) -> Classes | None:
    """From a file with a name on each line, such as classes.txt or obj.names."""
    names = list_folder(folder).files
    files = [name for name in names if name.casefold() in _NAMES_FILES or name.endswith(".names")]
    return only_classes([_read_names(folder / name, config) for name in files])


def only_classes(found: list[Classes]) -> Classes | None:
    found = [classes for classes in dict.fromkeys(found) if classes.names]
    if len(found) > 1:
        raise FeedlineError(
            f"{listing([classes.file for classes in found], 3)} name the classes differently. "
            "Keep one, or give dataset.path a YAML file with the names."
        )
    return found[0] if found else None


def _yaml_keys(text: str, file: Path) -> dict[str, Any]:
    try:
        # This loader builds no objects, and leaves a class such as `no` or `007` as it is written.
        keys = yaml.BaseLoader(text).get_single_data()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise FeedlineError(f"{file}, line {line}: broken YAML: {error.problem}.") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise FeedlineError(f"{file} is broken YAML: {first_line(error)}.") from None
    if not isinstance(keys, dict):
        raise FeedlineError(f"{file} needs keys such as names, train and val.")
    return keys


def _pairs(text: str) -> dict[str, Any]:
    lines = (line.partition("#")[0].partition("=") for line in text.splitlines())
    return {key.strip(): value.strip() for key, _, value in lines}


def _texts(value: object, key: str, file: Path) -> list[str]:
    values: list[Any] = value if isinstance(value, list) else [value]
    if not all(isinstance(text, str) for text in values):
        raise FeedlineError(f"{file}: {key} needs a path, or a list of paths.")
    return [text.strip() for text in values if text.strip() not in _NOTHING]


def _classes(names: object, file: Path, config: DatasetConfig) -> Classes:
    if isinstance(names, str):
        if names in _NOTHING:
            return Classes()
        names_file = locate(names, [file.parent], is_file)
        if names_file is None:
            raise FeedlineError(
                f"{file}: names is '{names[:80]}', which is no file here. It takes a file with a "
                "name on each line or, in YAML, a list such as [cat, dog]."
            )
        return _read_names(names_file, config)
    by_id = names if isinstance(names, dict) else dict(enumerate(names))  # type: ignore[arg-type]
    if not all(_is_count(str(key)) and isinstance(name, str) for key, name in by_id.items()):
        raise FeedlineError(
            f"{file}: names needs a list such as [cat, dog], or a map such as {{0: cat, 1: dog}}."
        )
    return _numbered({int(key): name for key, name in by_id.items()}, file)


def _read_names(file: Path, config: DatasetConfig) -> Classes:
    return _numbered(dict(enumerate(read_text(file, config).rstrip().splitlines())), file)


def _numbered(by_id: dict[int, str], file: Path) -> Classes:
    ids = tuple(sorted(by_id))
    names = tuple(" ".join(by_id[number].split()) or str(number) for number in ids)
    return Classes(names, ids, file)


def _keypoint_numbers(keys: dict[str, Any], file: Path) -> int:
    shape = keys.get("kpt_shape", "")
    if shape in _NOTHING:
        return 0
    if not (isinstance(shape, list) and len(shape) == 2 and all(map(_is_count, shape))):
        raise FeedlineError(f"{file}: kpt_shape needs two whole numbers, such as [17, 3].")
    return int(shape[0]) * int(shape[1])


def _is_count(text: object) -> bool:
    return isinstance(text, str) and text.isdecimal() and len(text) < 10
