"""Reads the columns that the split goes by, such as each sample's group or its time."""

import re
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline.config.schema import Config
from feedline.data.columns.categories import as_text, one_spelling
from feedline.data.columns.rows import Column
from feedline.data.formats.tables.cells import MISSING
from feedline.data.formats.tables.infer_types import TableHints, sortable_values
from feedline.data.source import Source
from feedline.errors import FeedlineError, counted
from feedline.runtime.randomness import hashed, key

_EXAMPLE = r"'split.group=(patient\d+)_'"
_PATHS_AT_ONCE = 4096
_NO_GROUP = 0


def split_keys(
    sources: Mapping[str, Source], parts: dict[str, range], config: Config
) -> tuple[np.ndarray, list[str]]:
    """A key for every position, and notes."""
    group, time = config.split.group, config.split.time
    chunks: list[pa.Array] = []
    for part, span in parts.items():
        source = sources[part]
        if group and source.has_file_names and source.column(group) is None:
            chunks += map(as_text, _matches_in_paths(group, source, len(span)))
        else:
            setting = "split.group" if group else "split.time"
            chunks += column_chunks(source, str(group or time), len(span), setting)
    if not time:
        return _groups(chunks, str(group))
    times = times_in(chunks, time, config)
    if lacking := int(np.isnan(times).sum()):
        return times, [f"{counted(lacking, 'row')} without {time}: trained on."]
    return times, []


def column_chunks(source: Source, name: str, count: int, setting: str) -> list[pa.Array]:
    """The first `count` values of the column that `setting` names."""
    column = source.column(name)
    if column is None:
        raise FeedlineError(
            f"{setting}={name} matches no column of this data. "
            "Tables, map files with a header, arrays, TFRecords and shards have columns."
        )
    return list(_first(column, count))


def times_in(chunks: list[pa.Array], name: str, config: Config) -> np.ndarray:
    return sortable_values(name, chunks, TableHints.from_options(config.dataset.options))


def distinct_names(chunks: list[pa.Array]) -> tuple[np.ndarray, list[str]]:
    """The different values as text, after each sample's index among them."""
    text = pa.chunked_array(map(as_text, chunks), pa.string()).combine_chunks()
    encoded = pc.utf8_trim_whitespace(text.fill_null("")).dictionary_encode()
    index_of: dict[str, int] = {}
    # pandas writes 7 as 7.0 in a column with a gap.
    indices = [
        index_of.setdefault(one_spelling(name).removesuffix(".0"), len(index_of))
        for name in encoded.dictionary.to_pylist()
    ]
    return np.array(indices, np.int32)[encoded.indices.to_numpy()], list(index_of)


def _groups(chunks: list[pa.Array], name: str) -> tuple[np.ndarray, list[str]]:
    """A group's key is a hash of its name."""
    indices, groups = distinct_names(chunks)
    group_keys = [_NO_GROUP if group in MISSING else key(group) for group in groups]
    keys = np.array(group_keys, np.uint64)[indices]
    alone = np.flatnonzero(keys == _NO_GROUP)
    if not len(alone):
        return keys, []
    keys[alone] = hashed(key("alone"), alone)
    return keys, [f"{counted(len(alone), 'sample')} without {name}: each is a group of its own."]


def _matches_in_paths(text: str, source: Source, count: int) -> Iterator[list[str]]:
    try:
        pattern = re.compile(text)
    except re.error as error:
        raise FeedlineError(
            f"split.group={text} is no column, and no regular expression such as {_EXAMPLE}: "
            f"{error}"
        ) from None
    for start in range(0, count, _PATHS_AT_ONCE):
        positions = range(start, min(start + _PATHS_AT_ONCE, count))
        yield [_group_in_path(pattern, source.locate(position)) for position in positions]


def _group_in_path(pattern: re.Pattern[str], path: str) -> str:
    matches = list(pattern.finditer(path.replace("\\", "/")))
    if not matches:
        raise FeedlineError(
            f"split.group={pattern.pattern} is no column, and does not match {path}. A pattern has "
            f"the group's name in brackets: {_EXAMPLE}"
        )
    # The last match counts, since the folders above the data may match as well.
    return ascii(matches[-1].groups() or matches[-1][0])


def _first(chunks: Iterable[Column], count: int) -> Iterator[pa.Array]:
    """The first `count` values. A quick trial may have read fewer samples than the column has."""
    for chunk in chunks:
        values = chunk if isinstance(chunk, pa.Array) else as_text(chunk)
        yield values[:count]
        count -= len(values)
        if count <= 0:
            return
    raise FeedlineError("The column of the split has fewer values than there are samples.")
