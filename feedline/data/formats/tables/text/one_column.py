"""Tells a file that holds nothing but texts from a table. Its commas then part no cells."""

import logging
import re

from feedline.config.schema import Auto, DatasetConfig
from feedline.data.formats.tables.column_names import loosely
from feedline.data.formats.tables.columns import saved
from feedline.data.formats.tables.text.delimiter import first_records, guess_delimiter
from feedline.data.formats.tables.text.dialect import Dialect
from feedline.data.formats.tables.text.pieces import BLANKS, WHOLE_LINES, TextFile
from feedline.data.formats.tables.text.records import usual_cell_count

log = logging.getLogger(__name__)
_NAME = re.compile(r"[A-Za-z_][\w.]{0,30}", re.ASCII)
_QUOTED = re.compile(r'"[^"]*+"')
_CHARACTERS_LOOKED_AT = 2**16


def one_column_of_texts(
    file: TextFile, header: Auto | bool, config: DatasetConfig
) -> Dialect | None:
    """For a run whose only input is a text, or a `dataset.text` that names one column."""
    name = _lone_text(config)
    if name is None:
        return None
    text = file.head()
    first = next(iter(first_records(text, WHOLE_LINES, file)), None)
    if first is None:
        return None
    is_named = loosely(first.cells[0]) == loosely(name)
    if not is_named and (config.inferred is None or _has_columns(text, name, file)):
        return None
    if header is True or (is_named and header == "auto"):
        return Dialect(WHOLE_LINES, first.last_line, True, (name,), 1)
    if header == "auto" and _NAME.fullmatch(first.cells[0]):
        log.warning(
            f"{file.path}: the first line, {first.cells[0]}, is read as a text. If it is the "
            "column's name, set dataset.header=true."
        )
    return Dialect(WHOLE_LINES, 0, False, (name,), 1)


def _lone_text(config: DatasetConfig) -> str | None:
    if config.inferred is not None:
        is_of_a_table = saved.is_of_a_table(config.inferred)
        return saved.lone_text_input(config.inferred) if is_of_a_table else None
    return config.text[0] if isinstance(config.text, list) and len(config.text) == 1 else None


def _has_columns(text: str, name: str, file: TextFile) -> bool:
    """Prose has a blank after its commas, and some lines have more of them than others."""
    delimiter = guess_delimiter(text, file)
    if delimiter == BLANKS:
        return False
    records = first_records(text, delimiter, file)
    has_header = not name.isdecimal() and any(
        len(record.cells) > 1 and loosely(name) in map(loosely, record.cells)
        for record in records[:1]
    )
    if has_header:
        return True
    cell_count = usual_cell_count(records)
    regular = sum(len(record.cells) == cell_count for record in records)
    if cell_count == 1 or regular < 0.9 * len(records):
        return False
    unquoted = _QUOTED.sub("x", text[:_CHARACTERS_LOOKED_AT])
    return delimiter == "\t" or unquoted.count(f"{delimiter} ") < unquoted.count(delimiter) / 2
