"""Tells files with one sample each from files with all samples' values, by their names."""

import re
from itertools import islice
from pathlib import Path
from typing import Literal

from feedline.config.schema import DatasetConfig
from feedline.data.formats.arrays.files import kind_by_signature
from feedline.files.listing import list_files
from feedline.files.names.parts import part_named
from feedline.files.survey import survey
from feedline.files.system import is_file, is_folder

#: A file for each sample, or files of arrays that have a row for each sample.
ArrayLayout = Literal["samples", "rows"]
_SAMPLE_SUFFIXES = (".npy", ".pt", ".pth")
_SUFFIXES = (*_SAMPLE_SUFFIXES, ".npz", ".safetensors")
_TARGET_WORD = re.compile(r"(?i)y|labels?|targets?|class(es)?")
#: Inputs and targets, for three parts, make no more files than this.
_MOST_FILES_OF_ROWS = 24
_FOLDERS_LOOKED_IN = 8


def array_layout(config: DatasetConfig) -> ArrayLayout | None:
    """None if the path holds no arrays."""
    path = config.paths()["train"]
    if is_file(path):
        return "rows" if path.suffix.lower() in _SUFFIXES or kind_by_signature(path) else None
    names = _array_names(path)
    if not names:
        return None
    if config.options.get("labels") or config.options.get("partition"):
        return "samples"
    stems = [Path(name).stem for name in names if name.lower().endswith(_SAMPLE_SUFFIXES)]
    if len(stems) > _MOST_FILES_OF_ROWS:
        return "samples"
    return "rows" if len(stems) < 3 or any(map(_names_rows, stems)) else "samples"


def _array_names(path: Path) -> list[str]:
    """Those in the folder or, if it has none, in the first folder below it that has any."""
    if not is_folder(path):
        return _with_array_suffix([file.name for file in list_files(path)])
    for folder in islice(survey(path, depth=1), _FOLDERS_LOOKED_IN):
        if names := _with_array_suffix(folder.files):
            return names
    return []


def _with_array_suffix(names: list[str]) -> list[str]:
    return [name for name in names if name.lower().endswith(_SUFFIXES)]


def _names_rows(stem: str) -> bool:
    """As y_train and test do. A sample's name, such as train_0 or class_3_07, has a number."""
    words = re.split(r"[\W_]+", stem)
    is_numbered = any(word.isdecimal() for word in words)
    return not is_numbered and any(
        _TARGET_WORD.fullmatch(word) or part_named(word) for word in words
    )
