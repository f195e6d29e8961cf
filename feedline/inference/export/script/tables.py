"""From rows to the model's inputs."""

import math
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from feedline.inference.export.script.batches import (
    About,
    Batch,
    Encoded,
    Encoder,
    InputError,
    Values,
    in_batches,
)
from feedline.inference.export.script.cells import category_index, read_category, read_number
from feedline.inference.export.script.images import IMAGES_AT_ONCE, image_batches, load_images
from feedline.inference.export.script.rows import Row, is_table, read_rows
from feedline.inference.export.script.text.files import rows_of_texts
from feedline.inference.export.script.text.indices import ngram_encoder, read_text, token_encoder
from feedline.inference.export.script.times import read_clock, read_date

ROWS_AT_ONCE = 256
#: For each kind of column, from a cell to the values that the column `gives`.
CELL_READERS: dict[str, Callable[[str | float, About], list[Any]]] = {
    "number": read_number,
    "category": read_category,
    "date": read_date,
    "time": read_clock,
    "picture": lambda cell, column: [cell],
    "free text": read_text,
}


def values_of(rows: list[Row], table: About) -> Values:
    values: Values = {}
    for at, column in enumerate(table["columns"]):
        read, missing = CELL_READERS[column["kind"]], set(column["missing"])
        if column["kind"] in ("category", "free text"):
            blank: list[Any] = [""]
        else:
            missing.update(table["missing"])
            blank = [math.nan] * len(column["gives"])
        if column.get("decimal") == "comma" and rows[0].delimiter == ",":
            refuse_decimal_points(rows, at, column["name"])
        by_row = []
        for row in rows:
            cell = row.cells[at]
            try:
                by_row.append(blank if cell in missing else read(cell, column))
            except ValueError as expected:
                raise InputError(
                    f"{row.place}, column {column['name']}: {cell!r:.60} is not {expected}."
                ) from None
        values.update(zip(column["gives"], zip(*by_row, strict=True), strict=True))
    return values


def refuse_decimal_points(rows: list[Row], at: int, name: str) -> None:
    """With a decimal comma 1.234 is 1234, but a file that commas separate hardly means that."""
    cells = [str(row.cells[at]) for row in rows]
    has_comma = any(re.search(r",(\d{1,2}|\d{4,})(?!\d)|\d\.\d{3},", cell) for cell in cells)
    if not has_comma and any(re.search(r"[1-9]\d{0,2}[.,]\d{3}", cell) for cell in cells):
        raise InputError(
            f"In training, {name} had decimal commas. Write it so, and separate columns with ;"
        )


def table_encoder(wanted: About, about: About) -> Encoder:
    """It gives a matrix: the numbers, then an index for each category."""
    names = wanted["categories"]
    indices = dict(zip(names, map(category_index, names, wanted["vocabularies"]), strict=True))

    def encode(values: Values, rows: list[Row]) -> Encoded:
        numbers = [values[name] for name in wanted["numbers"]]
        categories = [tuple(map(index_of, values[name])) for name, index_of in indices.items()]
        return Encoded(np.array([*numbers, *categories], wanted["dtype"]).T.copy())

    return encode


def picture_encoder(wanted: About, about: About) -> Encoder:
    """Beside other inputs, an image may be missing. It is then NaN."""

    def encode(values: Values, rows: list[Row]) -> Encoded:
        cells = values[wanted["field"]]
        pixels = np.full((len(rows), *wanted["shape"][1:]), np.nan, np.float32)
        sizes = [(0, 0)] * len(rows)
        for at, (cell, row) in enumerate(zip(cells, rows, strict=True)):
            if isinstance(cell, str):
                pixels[at : at + 1], (sizes[at],) = load_images([image_path(cell, row)], wanted)
            elif not wanted.get("may_be_missing"):
                raise InputError(f"{row.place} has no image.")
        return Encoded(pixels, sizes)

    return encode


def image_path(cell: str, row: Row) -> Path:
    """A relative path starts from the table's folder, or else from the working directory."""
    written = Path(cell.replace("\\", "/"))
    beside_table = row.file.parent / written
    for path in (beside_table, written):
        if os.path.isfile(path):  # noqa: PTH113 (a long cell is no valid path)
            return path
    raise InputError(
        f"{row.place}: there is no image {cell!r:.200}. Write its whole name, and its path from "
        "the table's folder."
    )


#: Each makes a function from rows to one input of the model.
ENCODERS: dict[str, Callable[[About, About], Encoder]] = {
    "columns": table_encoder,
    "picture": picture_encoder,
    "ngrams": ngram_encoder,
    "tokens": token_encoder,
}


def table_reader(about: About) -> Callable[[Any], Iterator[Batch]]:
    batches = row_batcher(about, ROWS_AT_ONCE)
    return lambda source: batches(read_rows(source, about["table"]))


def picture_table_reader(about: About) -> Callable[[Any], Iterator[Batch]]:
    """For a table with the paths of images. Where an image is all, a folder will do too."""
    inputs, of_rows = about["inputs"], row_batcher(about, IMAGES_AT_ONCE)

    def batches(source: Any) -> Iterator[Batch]:
        if len(inputs) == 1 and not is_table(source):
            return image_batches(source, inputs[0])
        return of_rows(read_rows(source, about["table"]))

    return batches


def text_reader(about: About) -> Callable[[Any], Iterator[Batch]]:
    """For a model that takes one text and nothing else."""
    batches = row_batcher(about, ROWS_AT_ONCE)
    return lambda source: batches(rows_of_texts(source, about["table"]))


def row_batcher(about: About, rows_at_once: int) -> Callable[[Iterator[Row]], Iterator[Batch]]:
    inputs, names = about["inputs"], about["script"]["encoders"]
    if not ENCODERS.keys() >= set(names):
        raise InputError(f"This script was written for another model than {about['path']}.")
    encoders = [ENCODERS[name](wanted, about) for name, wanted in zip(names, inputs, strict=True)]

    def batches(all_rows: Iterator[Row]) -> Iterator[Batch]:
        for number, rows in enumerate(in_batches(all_rows, rows_at_once)):
            values = values_of(rows, about["table"])
            encoded = [encode(values, rows) for encode in encoders]
            keys = [[row.key or at] for at, row in enumerate(rows, number * rows_at_once)]
            sizes = next((one.sizes for one in encoded if one.sizes), [])
            for part in small_parts(encoded, about["script"]["values_at_once"]):
                samples = [one.samples[part] for one in encoded]
                yield Batch(keys[part], list(map(as_array, samples, inputs)), sizes[part])

    return batches


def small_parts(encoded: list[Encoded], limits: list[int | None]) -> Iterator[slice]:
    """As many rows at a time as keep each padded input within its limit, and at least one."""
    limited = [(one.samples, limit) for one, limit in zip(encoded, limits, strict=True) if limit]
    count, start = len(encoded[0].samples), 0
    while start < count:
        size = count - start
        for samples, limit in limited:
            longest = np.maximum.accumulate(list(map(len, samples[start : start + size])))
            size = max(int((longest * np.arange(1, size + 1) <= limit).sum()), 1)
        yield slice(start, start + size)
        start += size


def as_array(samples: np.ndarray | list[np.ndarray], wanted: About) -> np.ndarray:
    """Texts are padded to the longest. Even empty ones have one column."""
    if isinstance(samples, np.ndarray):
        return samples
    array = np.full((len(samples), max(1, *map(len, samples))), wanted["padding"], np.int64)
    for row, indices in zip(array, samples, strict=True):
        row[: len(indices)] = indices
    return array
