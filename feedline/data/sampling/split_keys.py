"""Each sample's group for `split.group`, or its time for `split.time`."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline.config.schema import Config
from feedline.data.formats.tables.cells import MISSING
from feedline.data.formats.tables.infer_types import Hints, in_order
from feedline.data.reading.combined import Joined
from feedline.data.reading.layout import as_text, one_spelling
from feedline.errors import FeedlineError, counted
from feedline.runtime.randomness import hashed, key


def split_keys(
    source: Joined, bounds: dict[str, range], config: Config
) -> tuple[np.ndarray, list[str]]:
    """A key for every position, and notes. A group's key is a hash of its name."""
    split = config.split
    chunks = [
        chunk
        for part, span in bounds.items()
        for chunk in _first(_values(source.parts[part], config), len(span))
    ]
    if split.time:
        options = config.dataset.options
        hints = Hints(**{name: options[name] for name in options.keys() & vars(Hints())})
        times = in_order(split.time, chunks, hints)
        lacking = int(np.isnan(times).sum())
        return times, [f"{counted(lacking, 'row')} without {split.time}: trained on."][:lacking]
    text = pa.chunked_array(map(as_text, chunks)).combine_chunks()
    encoded = pc.utf8_trim_whitespace(text.fill_null("")).dictionary_encode()
    # pandas writes 7 as 7.0 in a column with a gap.
    names = [one_spelling(name).removesuffix(".0") for name in encoded.dictionary.to_pylist()]
    keys = np.array([0 if name in MISSING else key(name) for name in names], np.uint64)
    keys = keys[encoded.indices.to_numpy()]
    alone = np.flatnonzero(keys == 0)
    keys[alone] = hashed(key("alone"), alone)
    note = f"{counted(len(alone), 'sample')} without {split.group}: each is a group of its own."
    return keys, [note][: len(alone)]


def _values(part: Any, config: Config) -> Iterable[Any]:
    name = str(config.split.group or config.split.time)
    if (column := part.column(name)) is not None:
        return column
    if config.split.group and part.has_file_names:
        return _matches(name, part)
    raise FeedlineError(
        f"split.{'group' if config.split.group else 'time'}={name} matches no column of this data. "
        "Tables, map files with a header, arrays and TFRecords have columns."
    )


def _matches(text: str, part: Any) -> Iterator[list[str]]:
    example = r"'split.group=(patient\d+)_'"
    try:
        pattern = re.compile(text)
    except re.error as error:
        raise FeedlineError(
            f"split.group={text} is no column, and no regular expression such as {example}: {error}"
        ) from None
    for start in range(0, len(part), 4096):
        names = []
        for path in map(part.locate, range(start, min(start + 4096, len(part)))):
            # The last match, since the folders above the data may match as well.
            if not (found := list(pattern.finditer(path.replace("\\", "/")))):
                raise FeedlineError(
                    f"split.group={text} is no column, and does not match {path}. A pattern has "
                    f"the group's name in brackets: {example}"
                )
            names.append(ascii(found[-1].groups() or found[-1][0]))
        yield names


def _first(chunks: Iterable[Any], count: int) -> Iterator[Any]:
    for chunk in chunks:
        chunk = chunk if isinstance(chunk, pa.Array) else as_text(chunk)
        yield chunk[:count]
        if (count := count - len(chunk)) <= 0:
            return
    raise FeedlineError("The column of the split has fewer values than there are samples.")
