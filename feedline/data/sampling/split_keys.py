"""Each sample's group for `split.group`, or its time for `split.time`."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline.config.schema import Config, SplitConfig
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
    chunks = [
        chunk
        for part, span in parts.items()
        for chunk in _first(_column(sources[part], len(span), config.split), len(span))
    ]
    if config.split.time:
        return _times(chunks, config.split.time, config.dataset.options)
    return _groups(chunks, str(config.split.group))


def _times(chunks: list[pa.Array], name: str, options: dict) -> tuple[np.ndarray, list[str]]:
    hints = {hint.name: options[hint.name] for hint in fields(TableHints) if hint.name in options}
    times = sortable_values(name, chunks, TableHints(**hints))
    if lacking := int(np.isnan(times).sum()):
        return times, [f"{counted(lacking, 'row')} without {name}: trained on."]
    return times, []


def _groups(chunks: list[pa.Array], name: str) -> tuple[np.ndarray, list[str]]:
    """A group's key is a hash of its name."""
    text = pa.chunked_array(map(as_text, chunks)).combine_chunks()
    encoded = pc.utf8_trim_whitespace(text.fill_null("")).dictionary_encode()
    # pandas writes 7 as 7.0 in a column with a gap.
    groups = [one_spelling(group).removesuffix(".0") for group in encoded.dictionary.to_pylist()]
    group_keys = [_NO_GROUP if group in MISSING else key(group) for group in groups]
    keys = np.array(group_keys, np.uint64)[encoded.indices.to_numpy()]
    alone = np.flatnonzero(keys == _NO_GROUP)
    if not len(alone):
        return keys, []
    keys[alone] = hashed(key("alone"), alone)
    return keys, [f"{counted(len(alone), 'sample')} without {name}: each is a group of its own."]


def _column(source: Source, count: int, split: SplitConfig) -> Iterable[Column]:
    name = str(split.group or split.time)
    column = source.column(name)
    if column is not None:
        return column
    if split.group and source.has_file_names:
        return _matches_in_paths(name, source, count)
    raise FeedlineError(
        f"split.{'group' if split.group else 'time'}={name} matches no column of this data. "
        "Tables, map files with a header, arrays and TFRecords have columns."
    )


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
