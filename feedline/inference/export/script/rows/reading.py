"""Rows, from a CSV file, from JSON lines or from Python."""

import csv
import os
import re
import unicodedata
from collections.abc import Iterator, Mapping
from itertools import chain, islice
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

from feedline.inference.export.script.batches import About, InputError
from feedline.inference.export.script.rows.json_lines import json_records
from feedline.inference.export.script.rows.stray_quotes import split_with_stray_quotes

NOT_A_VALUE = ("nan", "NaT", "<NA>")
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
#: How the files begin that feedline reads, but this script does not.
OTHER_FORMATS = {
    "a Parquet file": rb"PAR1\x15",
    "a Feather file": rb"ARROW1\0|FEA1\0|\xff\xff\xff\xff",
    "a workbook": rb"PK\x03\x04|\xd0\xcf\x11\xe0",
    "an SQLite database": rb"SQLite format 3\0",
}
#: A key that none of this many first records has is more likely misnamed than missing.
RECORDS_THAT_GIVE_THE_KEYS = 1000
#: In a file of one column, a comma or a tab is part of its cell.
NO_DELIMITER = "\x1f"
#: No column has such a name: four words, six ideographs in a row, or the end of a sentence.
PROSE = r"\S+(\s+\S+){3}|[\u3040-\u9fff]{6}|[.!?\u3002]$"


class Row(NamedTuple):
    #: Where it stands, for messages.
    place: str
    #: One for each of the `columns` in the JSON file.
    cells: list[str | float]
    #: The file that it is from, and that file's delimiter.
    file: Path = Path()
    delimiter: str = ""
    #: Its id, if that is not its position.
    key: str = ""


def is_table(source: Any) -> bool:
    if isinstance(source, str | os.PathLike):
        suffixes = (".csv", ".tsv", ".txt", *JSON_SUFFIXES, *WORKBOOK_SUFFIXES)
        return Path(source).suffix.lower() in suffixes
    return isinstance(source[0] if isinstance(source, list) and source else source, Mapping)


def read_rows(source: Any, table: About) -> Iterator[Row]:
    """`source` is the path of a CSV file or of JSON lines, a dict, or several dicts."""
    if not isinstance(source, str | os.PathLike):
        yield from rows_of_dicts([source] if isinstance(source, Mapping) else source, table)
        return
    refuse_other_formats(Path(source))
    is_json = Path(source).suffix.lower() in JSON_SUFFIXES
    try:
        yield from (rows_of_json if is_json else rows_of_csv)(Path(source), table)
    except UnicodeError:
        kind = "JSON" if is_json else "CSV"
        raise InputError(f"{source} is not {kind} text in {table['encoding']}.") from None
    except csv.Error as error:
        raise InputError(f"{source} is not a clean CSV file. Is a quote open? {error}.") from None


def refuse_other_formats(path: Path) -> None:
    if not path.is_file():
        return  # A pipe can be read only once.
    with path.open("rb") as file:
        start = file.read(16)
    for name, signature in OTHER_FORMATS.items():
        if re.match(signature, start):
            raise InputError(f"{path} is {name}. This script reads CSV and JSON lines.")


def rows_of_dicts(records: Any, table: About) -> Iterator[Row]:
    names: list[Any] = []
    for number, record in enumerate(records):
        if not isinstance(record, Mapping):
            raise InputError("Give a path, or rows as dicts, as from frame.to_dict('records').")
        if number == 0 or list(record) != names:
            names = list(record)
            places = find_columns(list(map(str, names)), table, f"Row {number}")
        yield Row(f"Row {number}", [as_text_or_float(record[names[place]]) for place in places])


def as_text_or_float(value: Any) -> str | float:
    """A whole number stays text, since a float would lose the last digits of a long code."""
    if isinstance(value, Real) and not str(value).lstrip("-").isalnum():
        return float(value)
    is_missing = value is None or (not isinstance(value, str) and str(value) in NOT_A_VALUE)
    return "" if is_missing else str(value).strip()


def rows_of_json(path: Path, table: About) -> Iterator[Row]:
    """A key that a record lacks is an empty cell."""
    records = json_records(path, table["encoding"])
    first = list(islice(records, RECORDS_THAT_GIVE_THE_KEYS))
    if not first:
        return
    names = list(dict.fromkeys(name for _, cells in first for name in cells))
    keys = [names[at] for at in find_columns(names, table, str(path))]
    for place, cells in chain(first, records):
        yield Row(place, [cells.get(key, "") for key in keys], path)


def rows_of_csv(path: Path, table: About) -> Iterator[Row]:
    csv.field_size_limit(2**31 - 1)
    with path.open(newline="", encoding=table["encoding"]) as file:
        lines = islice(file, table["skip_rows"], None)
        top = []
        for line in lines:
            top.append(line.removeprefix("\ufeff"))
            if line.strip():
                break
        delimiter = table["delimiter"] or guess_delimiter("".join(top), table)
        has_texts = any(column["kind"] == "free text" for column in table["columns"])
        is_loose = has_texts and delimiter in ("\t", NO_DELIMITER)
        split = split_with_stray_quotes if is_loose else split_lines
        records = split(chain(top, lines), delimiter)
        first_line, first = next(records, (0, []))
        if not first:
            return
        names = names_by_position(first, table, may_be_prose=is_loose)
        has_header = names is None
        if names is None:
            names = names_in_header(first)
        else:
            records = chain([(first_line, first)], records)
        places = find_columns(names, table, str(path))
        for line_number, cells in records:
            place = f"{path}, line {table['skip_rows'] + line_number}"
            if len(cells) < len(names) or any(cells[len(first) :]):
                raise InputError(f"{place} has {len(cells)} cells, and the first has {len(first)}.")
            if has_header and cells == first:
                raise InputError(f"{place} repeats the header. Remove it.")
            yield Row(place, [cells[at] for at in places], path, delimiter)


def split_lines(lines: Iterator[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each record that is not empty, after its line number."""
    if delimiter == "blanks":
        lines, delimiter = (line.replace("\t", " ").strip() for line in lines), " "
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    for record in reader:
        if any(cells := [cell.strip() for cell in record]):
            yield reader.line_num, cells


def guess_delimiter(first_line: str, table: About) -> str:
    """The one that gives most of the run's names, or else as many cells as the run's table had."""
    known, widths = set(map(loosely, table["names"])), (len(table["names"]), len(inputs_of(table)))

    def fit(delimiter: str) -> tuple[int, bool, bool]:
        between = r"\s+" if delimiter == "blanks" else re.escape(delimiter)
        cells = re.split(between, re.sub(r'"[^"]*"', unquoted, first_line).strip("\r\n"))
        names = sum(loosely(cell) in known and not cell.isdecimal() for cell in cells)
        return names, len(cells) in widths, len(cells) > 1

    def unquoted(match: re.Match[str]) -> str:
        return match[0][1:-1] if loosely(match[0][1:-1]) in known else "x"

    return max([NO_DELIMITER, "\t", ";", "|", ",", "blanks"], key=fit)


def inputs_of(table: About) -> list[str]:
    return [name for name in table["names"] if name not in table["targets"]]


def names_by_position(first: list[str], table: About, *, may_be_prose: bool) -> list[str] | None:
    """The names of the columns if the first row is a sample, and None if it is a header."""
    inputs = inputs_of(table)
    layouts = [names for names in (inputs, table["names"]) if len(names) == len(first)]
    if table["header"] is True or not layouts:
        return None
    if table["names"][0] == "0":
        # Training had no header. pandas writes the positions as one, perhaps beside its index.
        has_all_names = len(inputs) > 3 and set(inputs) <= set(first)
        is_header = has_all_names or first in (layouts[0], ["", *inputs])
    else:
        # A first row without any number is more likely a wrong header than a sample.
        has_number = any(re.fullmatch(r"[-+.,\d]+", cell) for cell in first)
        has_name = not set(map(loosely, first)).isdisjoint(map(loosely, table["names"]))
        has_prose = may_be_prose and any(re.search(PROSE, cell) for cell in first)
        is_header = has_name or not (has_number or has_prose)
    return None if is_header and table["header"] is None else layouts[0]


def names_in_header(cells: list[str]) -> list[str]:
    """An empty or a repeated name becomes what pandas makes of it: `Unnamed: 0`, or `x.1`."""
    names: dict[str, None] = {}
    while not cells[-1]:
        cells = cells[:-1]
    for place, cell in enumerate([cells[0].removeprefix("# "), *cells[1:]]):
        name = base = cell or f"Unnamed: {place}"
        repeats = 0
        while name in names:
            repeats += 1
            name = f"{base}.{repeats}"
        names[name] = None
    return list(names)


def find_columns(names: list[str], table: About, source: str) -> list[int]:
    """The place of each column that the model needs. An exact name wins over one alike."""
    exact = {name: place for place, name in enumerate(names)}
    loose = {loosely(name): place for place, name in enumerate(names)}
    wanted = [column["name"] for column in table["columns"]]
    if missing := [name for name in wanted if loosely(name) not in loose]:
        raise InputError(
            f"{source} has no column {', '.join(missing[:30])}. It has {', '.join(names[:30])}."
        )
    return [exact.get(name, loose[loosely(name)]) for name in wanted]


def loosely(name: str) -> str:
    return unicodedata.normalize("NFC", " ".join(name.split())).casefold()
