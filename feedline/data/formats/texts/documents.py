"""A text in each file, and a folder for each class."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import compress
from pathlib import Path

import numpy as np
import pyarrow as pa

from feedline.config.schema import DatasetConfig
from feedline.data.formats.images.class_folders import class_name
from feedline.data.formats.images.packed_paths import PackedPaths
from feedline.data.formats.tables.columns.kinds import CategoryColumn, TextColumn
from feedline.data.formats.tables.text.pieces import read_text
from feedline.data.formats.texts.new_data import inferred_from
from feedline.data.formats.texts.roles import LABEL, TEXT
from feedline.data.source import Chunk, IndexedSource
from feedline.errors import DamagedSample, FeedlineError, Unreachable, counted, listing
from feedline.files.listing import list_files, list_folder, natural_key, walk
from feedline.files.names.parts import part_in
from feedline.files.survey import has_file_below
from feedline.files.system import is_folder, read_ahead, real_path

_UNLABELLED = re.compile(r"(?i)unsup(ervised)?|unlabell?ed")
_REMARK = re.compile(r"(?i)(readme|licen[cs]e|copying)(\.\w+)?|_.*")
# Collections of mail name a file by a number, or by a number and a checksum.
_TEXT_SUFFIX = re.compile(r"(?i)|\.(txt|text|md|eml|\d+|[0-9a-f]{32})")


def is_text_name(name: str) -> bool:
    suffix = os.path.splitext(name.removesuffix(".gz"))[1]  # noqa: PTH122 (faster)
    return bool(_TEXT_SUFFIX.fullmatch(suffix)) and not is_remark(name)


def is_remark(name: str) -> bool:
    return _REMARK.fullmatch(name) is not None


def folders_with_texts(root: Path) -> list[str]:
    names = sorted(list_folder(root).folders, key=natural_key)
    # A link that leads back up would make a class of everything.
    inside = (name for name in names if not real_path(root).is_relative_to(real_path(root / name)))
    return [name for name in inside if has_file_below(root / name, is_text_name)]


class TextFiles(IndexedSource):
    """No Python object is kept per sample. `labels` are None to load without a target."""

    has_file_names = True

    def __init__(
        self,
        paths: PackedPaths,
        labels: Sequence[str] | None,
        config: DatasetConfig,
        notes: Sequence[str] = (),
    ) -> None:
        self._paths, self._config = paths, config
        self._labels = None if labels is None else pa.array(labels).dictionary_encode()
        self.files, self.notes = paths, notes
        label = [] if labels is None else [CategoryColumn(LABEL, is_target=True)]
        columns = [TextColumn(TEXT), *label]
        self.fields = [field for column in columns for field in column.fields()]
        self.inferred = inferred_from(columns)

    def __len__(self) -> int:
        return len(self._paths)

    def read(self, positions: np.ndarray) -> Chunk:
        paths = map(self.locate, positions.tolist())
        chunk = {TEXT: list(map(self._text, read_ahead(paths)))}
        return chunk if self._labels is None else {**chunk, LABEL: self._labels.take(positions)}

    def targets(self) -> pa.Array | None:
        return self._labels

    def locate(self, position: int) -> str:
        return self._paths[position]

    def _text(self, path: str) -> str:
        try:
            text = read_text(Path(path), self._config)
        except Unreachable:
            raise
        except FeedlineError as error:
            raise DamagedSample(str(error)) from None
        return text.replace("\r\n", "\n").strip()


def document_sources(paths: dict[str, Path], config: DatasetConfig) -> dict[str, TextFiles]:
    for part, path in paths.items():
        if part != "train" and real_path(paths["train"]) in real_path(path).parents:
            raise FeedlineError(
                f"{path} lies inside the training data, {paths['train']}. Move it out."
            )
    if not config.has_target:
        return {part: _unlabelled(path, config) for part, path in paths.items()}
    if config.target not in (None, LABEL) and config.inferred is None:
        raise FeedlineError(
            f"dataset.target={config.target} names a column, but here the folders are the labels. "
            "Leave it out."
        )
    notes = []
    if "test" in paths and config.test_path is None and not _class_folders(paths["test"]):
        notes.append(f"{paths['test']} has no class folders, and is not scored.")
        paths = {part: path for part, path in paths.items() if part != "test"}
    return {part: _labelled(path, config, notes) for part, path in paths.items()}


def _unlabelled(path: Path, config: DatasetConfig) -> TextFiles:
    files = PackedPaths(_texts_below(path, []) if is_folder(path) else list_files(path))
    if not len(files):
        raise FeedlineError(f"{path} holds no .txt files.")
    note = "Each file is a text. With dataset.layout=plain, each line is."
    return TextFiles(files, None, config, [note])


def _class_folders(root: Path) -> list[str]:
    return [name for name in folders_with_texts(root) if not _UNLABELLED.fullmatch(name)]


def _labelled(root: Path, config: DatasetConfig, notes: list[str]) -> TextFiles:
    classes = _class_folders(root)
    if not classes:
        raise FeedlineError(
            f"{root} has no labels. Expected {root / 'CLASS' / 'a.txt'}, or lines of "
            "label<TAB>text or __label__x text. dataset.target=none loads texts without labels."
        )
    _refuse_a_level_too_high(root, classes)
    paths, labels = PackedPaths(), list[str]()
    inside = list_folder(root)
    unread = [name for name in inside.files if not is_remark(name)]
    for name in classes:
        paths.extend(_texts_below(root / name, unread))
        labels += [class_name(name)] * (len(paths) - len(labels))
    notes = list(notes)
    if others := [name for name in inside.folders if name not in classes]:
        notes.append(f"Left out: {listing(others)} in {root}, which has no labelled texts.")
    if unread:
        notes.append(
            f"Left out: {counted(len(unread), 'file')} in {root} outside the class folders, or "
            f"of another type: {listing(unread, 3)}."
        )
    return TextFiles(paths, labels, config, notes)


def _refuse_a_level_too_high(root: Path, classes: list[str]) -> None:
    """A lone folder, or one named like a part, that holds several folders is no class."""
    suspects = [len(classes) == 1 or part_in(name) for name in classes]
    for name in compress(classes, suspects):
        if len(_class_folders(root / name)) > 1:
            raise FeedlineError(f"{root} is one level above the classes. Try {root / name}")


def _texts_below(folder: Path, unread: list[str]) -> Iterator[str]:
    """The names of other files are added to `unread`."""
    for path in walk(folder):
        name = os.path.basename(path)  # noqa: PTH119 (faster)
        if is_text_name(name):
            yield path
        elif not is_remark(name):
            unread.append(name)
