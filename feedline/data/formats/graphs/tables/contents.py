"""One of a graph's tables: its ids as text, and its other columns as any table's are read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline.config.schema import Auto, DatasetConfig
from feedline.data.columns.categories import as_text
from feedline.data.columns.numbers import as_floats
from feedline.data.formats.graphs.raw import MASKS, Features, Samples
from feedline.data.formats.tables.cells import to_mask
from feedline.data.formats.tables.column_names import find_optional_column
from feedline.data.formats.tables.columns import saved
from feedline.data.formats.tables.infer_types import TableHints
from feedline.data.formats.tables.opening import open_table
from feedline.data.formats.tables.source import TableSource, table_sources
from feedline.data.formats.tables.table_file import TableFile, unparsed_cells
from feedline.data.source import Chunk, Field
from feedline.data.targets.stored import holds_numbers
from feedline.errors import DamagedSample, FieldsInDoubt

#: It joins a graph's id and a node's, where nodes are numbered within their graphs.
_JOINT = "/"
#: Each search for ids builds a hash table of all nodes, so this many are searched for at once.
_KEYS_AT_ONCE = 2**20
#: The system takes the memory of so large an array back as soon as it is freed.
_VALUES_IN_A_BLOCK = 2**23
_NO_LABEL = ("unknown", "unlabeled", "unlabelled")


def open_graph_table(path: Path, config: DatasetConfig, header: Auto | bool = "auto") -> TableFile:
    """What a run has inferred is about all of its tables, and so is no help with one."""
    plain = replace(config, inferred=None, target="none", text=[], images=[])
    return open_table(path, plain, header=header)


def without_split(config: DatasetConfig) -> DatasetConfig:
    """For a table whose rows are not the samples."""
    return replace(config, group=None, time=None, weight=None, split_column="none")


class Keys(NamedTuple):
    """Some rows' ids, for each column that was asked for. A broken row has nulls."""

    columns: list[pa.Array]
    #: Why each broken row is so, by its number in the table.
    broken: dict[int, str]


def read_keys(
    table: TableFile, names: Sequence[str], at_once: int = _KEYS_AT_ONCE
) -> Iterator[Keys]:
    pieces: list[list[pa.Array]] = []
    broken: dict[int, str] = {}
    rows_read = rows_given = 0
    for cells in unparsed_cells(table, list(dict.fromkeys(names))):
        columns = [_as_ids(cells.columns[name]) for name in names]
        if cells.broken:
            places = [row for row, _ in cells.broken]
            rows = np.insert(np.arange(cells.count), places, -1)
            columns = [column.take(pa.array(rows, mask=rows < 0)) for column in columns]
            for before, (row, why) in enumerate(cells.broken):
                broken[rows_read + row + before] = why
        pieces.append(columns)
        rows_read += len(columns[0])
        if rows_read - rows_given >= at_once:
            yield Keys(list(map(pa.concat_arrays, zip(*pieces, strict=True))), broken)
            pieces, broken, rows_given = [], {}, rows_read
    if pieces or not rows_given:
        pieces.append([pa.array([], pa.string())] * len(names))
        yield Keys(list(map(pa.concat_arrays, zip(*pieces, strict=True))), broken)


def read_ids(table: TableFile, name: str) -> pa.Array:
    return pa.concat_arrays([keys.columns[0] for keys in read_keys(table, [name])])


def _as_ids(cells: pa.Array) -> pa.Array:
    """7 is one id, whether it was saved as text, as an integer, or by pandas as 7.0."""
    if pa.types.is_floating(cells.type):
        cells = pc.if_else(pc.is_finite(cells), cells, None)
        if pc.all(pc.and_(pc.equal(pc.floor(cells), cells), pc.less(pc.abs(cells), 2**53))).as_py():
            cells = cells.cast(pa.int64())
    ids = cells.cast(pa.string())
    if pc.any(pc.ends_with(ids, ".0")).as_py():
        ids = pc.replace_substring_regex(ids, r"^(-?\d+)\.0$", r"\1")
    is_blank = pc.equal(ids, "")
    return pc.if_else(is_blank, None, ids) if pc.any(is_blank).as_py() else ids


def within_graph(graph_ids: pa.Array, ids: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(graph_ids, ids, _JOINT)


@dataclass
class Contents:
    features: Features
    #: Its ids are still to be filled in.
    samples: Samples
    notes: list[str] = field(default_factory=list)
    inferred: Any = None


def read_contents(
    table: TableFile, keys: Sequence[str], config: DatasetConfig, hints: TableHints
) -> Contents:
    """All but the `keys`. The config's `target` and `inferred` must be those of this table."""

    def own(names: Sequence[str | None]) -> list[str]:
        return [name for name in names if name and find_optional_column(name, table.names)]

    if config.inferred:
        config = replace(config, target=None if _has_targets(table, config.inferred) else "none")
    config = replace(
        config, drop=[*keys, *own([*config.drop, *MASKS])], text=[], images=[], test_path=None
    )
    hints = replace(hints, numeric=own(hints.numeric), categorical=own(hints.categorical))
    source = _source_of(table, config, hints)
    words = [] if config.inferred else _words_for_no_label(table, source.target_names())
    if words:
        source = _source_of(table, config, replace(hints, missing=[*hints.missing, *words]))
    try:
        contents = _gathered(source)
    except FieldsInDoubt:
        source.revise()
        contents = _gathered(source)
    samples = contents.samples
    for name in filter(None, [*config.split_columns, source.part_column]):
        if chunks := list(source.column(name) or ()):
            samples.columns[name] = pa.concat_arrays(chunks)
    samples.part_column = source.part_column if source.part_column in samples.columns else None
    if MASKS[0] in table.names and samples.targets and config.finds_part_column:
        samples.split_by(_read_masks(table))
    notes = [f"{table.path.name}: {note}" for note in source.notes if note not in table.notes]
    notes += [f"{table.path.name}: {word} is taken for a missing label." for word in words]
    return Contents(contents.features, samples, notes, source.inferred)


def _read_masks(table: TableFile) -> np.ndarray:
    is_true_in = {
        name: to_mask(pc.is_in(pc.utf8_lower(read_ids(table, name)), pa.array(["1", "true"])))
        for name in MASKS
        if name in table.names
    }
    nowhere = np.zeros_like(is_true_in[MASKS[0]])
    return np.stack([is_true_in.get(name, nowhere) for name in MASKS])


def _source_of(table: TableFile, config: DatasetConfig, hints: TableHints) -> TableSource:
    source = table_sources({"train": [table]}, config, hints)["train"]
    assert isinstance(source, TableSource)
    source.tables = [table]  # A last row that looks like totals is a node like any other.
    return source


def _words_for_no_label(table: TableFile, targets: list[str]) -> list[str]:
    """A graph lists nodes without a label too. Beside one other class, unknown is a class."""
    if len(targets) != 1:
        return []
    labels = read_ids(table, targets[0]).drop_null().unique()
    words = labels.filter(pc.is_in(pc.utf8_lower(labels), pa.array(_NO_LABEL))).to_pylist()
    return words if len(labels) - len(words) > 1 else []


def _has_targets(table: TableFile, inferred: saved.Inferred) -> bool:
    if not table.has_names:
        return len(table.names) == len(saved.read_names(inferred))
    targets = [column.name for column in saved.read_columns(inferred) if column.is_target]
    return all(find_optional_column(name, table.names) for name in targets)


def _gathered(source: TableSource) -> Contents:
    fields = source.fields
    numbers = tuple(one.name for one in fields if one.role == "input" and holds_numbers(one))
    others: dict[Field, list[pa.Array]] = {
        one: [pa.array([], pa.float64() if holds_numbers(one) else pa.string())]
        for one in fields
        if one.name not in numbers or one.role == "target"
    }
    blocks, pieces = [], [np.empty((0, len(numbers)), np.float32)]
    damaged, count, count_in_blocks = {}, 0, 0
    for chunk in (chunk for shard in source.shards() for chunk in source.read(shard)):
        if isinstance(chunk, DamagedSample):
            damaged[count] = str(chunk)
            pieces.append(np.full((1, len(numbers)), np.nan, np.float32))
            for values in others.values():
                values.append(pa.nulls(1, values[0].type))
        elif fields:
            pieces.append(_matrix(chunk, numbers, len(chunk[fields[0].name])))
            for one, values in others.items():
                cells = chunk[one.name]
                values.append(
                    pa.array(as_floats(cells), from_pandas=True)
                    if holds_numbers(one)
                    else as_text(cells)
                )
        count += 1 if isinstance(chunk, DamagedSample) else len(pieces[-1])
        if (count - count_in_blocks) * len(numbers) > _VALUES_IN_A_BLOCK:
            blocks.append(np.concatenate(pieces))
            pieces, count_in_blocks = [], count
    categories = {one.name: pa.chunked_array(others[one]) for one in others if one.role == "input"}
    targets = {one: pa.concat_arrays(others[one]) for one in others if one.role == "target"}
    features = Features(list(numbers), [*blocks, *pieces], categories)
    return Contents(features, Samples(pa.nulls(0), targets, damaged=damaged))


@np.errstate(over="ignore")
def _matrix(chunk: Chunk, names: tuple[str, ...], count: int) -> np.ndarray:
    if names and names in chunk:
        return chunk[names].astype(np.float32)
    matrix = np.empty((count, len(names)), np.float32)
    for column, name in enumerate(names):
        matrix[:, column] = as_floats(chunk[name])
    return matrix
