"""A text file with an ID and a label on each line."""

from collections.abc import Callable
from pathlib import Path

from feedline.config.schema import DatasetConfig
from feedline.data.formats.tables.text.dialect import sniff
from feedline.data.formats.tables.text.header import is_label_header
from feedline.data.formats.tables.text.pieces import TextFile
from feedline.data.formats.tables.text.records import split_records


def read_id_labels(
    path: Path, config: DatasetConfig, is_known: Callable[[str], bool]
) -> list[tuple[str, str]]:
    """Each line's first cell, its ID, and its last, its label. A header is left out.

    `is_known` says whether there is a sample with an ID. A line that has one is no header.
    """
    file = TextFile.from_config(path, config)
    dialect = sniff(file, delimiter="auto", header=False, skip_rows=0, known_names=[])
    pairs = []
    for row in split_records(file.whole(), dialect.delimiter):
        is_excel_hint = row.cells[0].startswith("sep=")
        if len(row.cells) > 1 and not is_excel_hint:
            # On a line without a label, the last cell that is filled is the ID itself.
            label_column = max(row.width - 1, 1)
            pairs.append((row.cells[0], row.cells[label_column]))
    if not pairs:
        return pairs
    first, *below = pairs
    has_header = not is_known(first[0]) and is_label_header(first, below)
    return below if has_header else pairs
