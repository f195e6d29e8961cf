"""Tells, from a few names and first bytes, which kinds of table a path holds."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from feedline.config.schema import DatasetConfig
from feedline.data.fields.image.decoding import EXTENSIONS
from feedline.data.formats.layouts.boxes.yolo.description import is_description
from feedline.data.formats.layouts.recognition import is_better_as_list
from feedline.data.formats.tables.opening import (
    TABLE_SUFFIXES,
    TableKind,
    binary_kind,
    open_table,
    table_kind,
)
from feedline.data.formats.tables.typed.sqlite.database import SIDE_SUFFIXES
from feedline.data.formats.tables.typed.workbook.signature import WORKBOOK_SUFFIXES
from feedline.data.formats.texts.clue import holds_clue
from feedline.data.formats.texts.recognition import holds_texts
from feedline.errors import FeedlineError
from feedline.files.listing import data_path, list_files
from feedline.files.survey import survey
from feedline.files.system import is_folder

#: These count only in a folder that holds nothing else.
_TEXT_SUFFIXES = (".txt", ".data", ".dat")
#: In a folder, these kinds count only where nothing but their own further files lies beside them.
_FURTHER_FILES: dict[TableKind, tuple[str, ...]] = {
    "feather": ("dataset_info.json", "dataset_dict.json", "state.json"),
    "sqlite": SIDE_SUFFIXES,
}
_SAMPLE_SUFFIXES = (*EXTENSIONS, ".npy", ".pt", ".pth")
_DEPTH = 6
_FILES_LOOKED_AT = 2000
_FILES_OPENED = 8
#: Beside this many times as many images or arrays, a table describes those.
_SAMPLES_FOR_EACH_TABLE = 3


def table_kinds_at(config: DatasetConfig) -> set[TableKind]:
    """Of the file, glob or folder at `config.path`. A corpus or a list of images is no table."""
    path = data_path(config.path)
    if kind := kind_held_alone(path):
        return {kind}
    if holds_texts(config) or holds_clue(config) or is_description(path):
        return set()
    kinds = _kinds_in_folder(path, config) if is_folder(path) else _kinds_of_file(path, config)
    return set() if kinds and is_better_as_list(config) else kinds


def kind_held_alone(path: Path) -> TableKind | None:
    """`feather` or `sqlite`, if the file, glob or folder holds that and no other data."""
    listed = _files_below(path) if is_folder(path) else list_files(path)
    files = list(islice(listed, _FILES_LOOKED_AT))
    for kind, further in _FURTHER_FILES.items():
        data = [file for file in files if not _is_named(file, further)]
        are_named_so = all(_is_named(file, TABLE_SUFFIXES[kind]) for file in data)
        if data and (are_named_so or not is_folder(path)) and binary_kind(data[0]) == kind:
            return kind
    return None


def _kinds_of_file(file_or_glob: Path, config: DatasetConfig) -> set[TableKind]:
    """An error is passed on, since it gives the reason, such as the file's encoding."""
    file = list_files(file_or_glob)[0]
    kind = table_kind(file, config)
    if kind == "workbook":
        return {kind}
    is_plainly_a_table = kind in ("parquet", "arff") or _is_named(file, TABLE_SUFFIXES["csv"])
    return {kind} if is_plainly_a_table or _has_columns(file, config, fewest_rows=1) else set()


def _kinds_in_folder(folder: Path, config: DatasetConfig) -> set[TableKind]:
    files = list(islice(_files_below(folder), _FILES_LOOKED_AT))
    tables = [file for file in files if _is_named(file, TABLE_SUFFIXES["csv"])]
    json_files = [file for file in files if _is_named(file, TABLE_SUFFIXES["json"])]
    samples = sum(file.name.lower().endswith(_SAMPLE_SUFFIXES) for file in files)
    if samples > _SAMPLES_FOR_EACH_TABLE * (len(tables) + len(json_files)):
        return set()
    kinds = {table_kind(file, config) for file in tables[:_FILES_OPENED]}
    texts = [file for file in files if _is_named(file, _TEXT_SUFFIXES)]
    if texts == files and any(_holds_records(file, config) for file in texts[:_FILES_OPENED]):
        return {"text"}
    # Beside other data, a JSON file is mostly its description, which is no list of records.
    is_alone = 2 * len(json_files) > len(files)
    for file in json_files[:_FILES_OPENED]:
        if (is_alone or file.suffix != ".json") and _holds_records(file, config):
            return kinds | {"json"}
    # Beside other data, a workbook is mostly its description or its original.
    workbooks = [file for file in files if _is_named(file, WORKBOOK_SUFFIXES)]
    is_mainly_workbooks = 3 * len(workbooks) >= len(files) - len(texts)
    if workbooks and is_mainly_workbooks and not kinds and not samples:
        return {"workbook"}
    return kinds


def _files_below(folder: Path) -> Iterator[Path]:
    for names, files in survey(folder, _DEPTH):
        yield from (folder.joinpath(*names, name) for name in files if not _is_remark(name))


def _is_remark(name: str) -> bool:
    return name.startswith("_") or name.casefold().startswith(("readme", "licen"))


def _is_named(file: Path, suffixes: tuple[str, ...]) -> bool:
    return file.name.lower().removesuffix(".gz").endswith(suffixes)


def _holds_records(file: Path, config: DatasetConfig) -> bool:
    """For a file in a folder, which may be anything that lies beside the data."""
    try:
        return _has_columns(file, config, fewest_rows=2)
    except FeedlineError:
        return False


def _has_columns(file: Path, config: DatasetConfig, *, fewest_rows: int) -> bool:
    """Whether its first rows make a regular table. Prose has blanks, but no columns."""
    try:
        table = open_table(file, config, header=False)
        piece = next(iter(table.pieces(next(iter(table.shards())))))
        cells = table.cells(piece, table.names[:1], None)
    except StopIteration:
        return False
    is_regular = len(table.names) > 1 or config.window is not None or not config.has_target
    return is_regular and cells.count >= max(fewest_rows, 4 * len(cells.broken))
