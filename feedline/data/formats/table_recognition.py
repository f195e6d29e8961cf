"""Tells, from a few names and first bytes, which kinds of table a path holds."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from feedline.config.schema import DatasetConfig
from feedline.data.fields.image.decoding import EXTENSIONS
from feedline.data.formats.layouts.recognition import is_map_file
from feedline.data.formats.tables.opening import TableKind, open_table, table_kind
from feedline.errors import FeedlineError
from feedline.files.listing import existing_path, list_files
from feedline.files.local import is_folder
from feedline.files.survey import survey

_TABLE_SUFFIXES = (".csv", ".tsv", ".arff", ".parquet", ".pq")
#: These count only in a folder that holds nothing else.
_TEXT_SUFFIXES = (".txt", ".data", ".dat")
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_SAMPLE_SUFFIXES = (*EXTENSIONS, ".npy", ".pt", ".pth")
_DEPTH = 6
_FILES_LOOKED_AT = 2000
_FILES_OPENED = 8
#: Beside this many times as many images or arrays, a table describes those.
_SAMPLES_FOR_EACH_TABLE = 3


def table_kinds_at(config: DatasetConfig) -> set[TableKind]:
    """Of the file, glob or folder at `config.path`. A mere list of images is no table."""
    kinds = _kinds_by_content(config)
    return set() if kinds - {"parquet"} and is_map_file(config) else kinds


def _kinds_by_content(config: DatasetConfig) -> set[TableKind]:
    path = existing_path(str(config.path), "dataset.path")
    if not is_folder(path):
        first = list_files(path)[0]
        kind = table_kind(first, config)
        is_plain = kind in ("parquet", "arff") or _is_named(first, _TABLE_SUFFIXES)
        return {kind} if is_plain or _has_columns(first, config, fewest_rows=1) else set()
    files = list(islice(_files_below(path), _FILES_LOOKED_AT))
    tables = [file for file in files if _is_named(file, _TABLE_SUFFIXES)]
    json_files = [file for file in files if _is_named(file, _JSON_SUFFIXES)]
    samples = sum(file.name.lower().endswith(_SAMPLE_SUFFIXES) for file in files)
    if samples > _SAMPLES_FOR_EACH_TABLE * (len(tables) + len(json_files)):
        return set()
    kinds = {table_kind(file, config) for file in tables[:_FILES_OPENED]}
    texts = [file for file in files if _is_named(file, _TEXT_SUFFIXES)]
    if texts == files and any(
        _has_columns(file, config, fewest_rows=2) for file in texts[:_FILES_OPENED]
    ):
        return {"text"}
    # Beside other data, a JSON file is mostly its description, which is no list of records.
    is_alone = 2 * len(json_files) > len(files)
    for file in json_files[:_FILES_OPENED]:
        if (is_alone or file.suffix != ".json") and _has_columns(file, config, fewest_rows=2):
            return kinds | {"json"}
    return kinds


def _files_below(folder: Path) -> Iterator[Path]:
    for names, files in survey(folder, _DEPTH):
        yield from (folder.joinpath(*names, name) for name in files if not _is_remark(name))


def _is_remark(name: str) -> bool:
    return name.startswith("_") or name.casefold().startswith(("readme", "licen"))


def _is_named(file: Path, suffixes: tuple[str, ...]) -> bool:
    return file.name.lower().removesuffix(".gz").endswith(suffixes)


def _has_columns(file: Path, config: DatasetConfig, *, fewest_rows: int) -> bool:
    """Whether its first rows make a regular table. Prose has blanks, but no columns."""
    try:
        table = open_table(file, config, header=False)
        piece = next(iter(table.pieces(next(iter(table.shards())))))
        cells = table.cells(piece, table.names[:1], None)
    except StopIteration:
        return False
    except FeedlineError:
        if fewest_rows == 1:
            raise  # For a lone file, the reason is what the user needs, such as its encoding.
        return False
    is_regular = len(table.names) > 1 or config.window is not None or not config.has_target
    return is_regular and cells.count >= max(fewest_rows, 4 * len(cells.broken))
