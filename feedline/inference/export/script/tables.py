"""From rows to the model's inputs."""

import math
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from feedline.inference.export.script.batches import About, Batch, InputError, in_batches
from feedline.inference.export.script.cells import category_index, read_category, read_number
from feedline.inference.export.script.images import IMAGES_AT_ONCE, image_batches, load_images
from feedline.inference.export.script.rows import Row, read_rows
from feedline.inference.export.script.times import read_clock, read_date

ROWS_AT_ONCE = 256
#: For each kind of column, from a cell to the values that the column `gives`.
CELL_READERS: dict[str, Callable[[str | float, About], list[Any]]] = {
    "number": read_number,
    "category": read_category,
    "date": read_date,
    "time": read_clock,
    "picture": lambda cell, column: [cell],
}


def table_reader(about: About) -> Callable[[Any], Iterator[Batch]]:
    table, (wanted,) = about["table"], about["inputs"]
    encode = table_encoder(wanted)

    def batches(source: Any) -> Iterator[Batch]:
        for number, rows in enumerate(in_batches(read_rows(source, table), ROWS_AT_ONCE)):
            keys = [[number * ROWS_AT_ONCE + at] for at in range(len(rows))]
            yield Batch(keys, [encode(values_of(rows, table))])

    return batches


def values_of(rows: list[Row], table: About) -> dict[str, tuple[Any, ...]]:
    """By name, each number and category that the columns give."""
    values: dict[str, tuple[Any, ...]] = {}
    for at, column in enumerate(table["columns"]):
        read, missing = CELL_READERS[column["kind"]], set(column["missing"])
        if column["kind"] == "category":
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


def table_encoder(wanted: About) -> Callable[[dict[str, tuple[Any, ...]]], np.ndarray]:
    """A function from values to a matrix: the numbers, then an index for each category."""
    names = wanted["categories"]
    indices = dict(zip(names, map(category_index, names, wanted["vocabularies"]), strict=True))

    def encode(values: dict[str, tuple[Any, ...]]) -> np.ndarray:
        numbers = [values[name] for name in wanted["numbers"]]
        categories = [tuple(map(index_of, values[name])) for name, index_of in indices.items()]
        return np.array([*numbers, *categories], wanted["dtype"]).T.copy()

    return encode


def picture_table_reader(about: About) -> Callable[[Any], Iterator[Batch]]:
    """For a table with the paths of images. Where an image is all, a folder will do too."""
    table, inputs = about["table"], about["inputs"]
    encoders = [table_encoder(wanted) if "numbers" in wanted else None for wanted in inputs]

    def batches(source: Any) -> Iterator[Batch]:
        if len(inputs) == 1 and not is_table(source):
            yield from image_batches(source, inputs[0])
            return
        for number, rows in enumerate(in_batches(read_rows(source, table), IMAGES_AT_ONCE)):
            values, arrays, sizes = values_of(rows, table), [], []
            for wanted, encode in zip(inputs, encoders, strict=True):
                if encode:
                    arrays.append(encode(values))
                    continue
                paths = list(map(image_path, values[wanted["field"]], rows))
                pixels, of_originals = load_images(paths, wanted)
                arrays.append(pixels)
                sizes.append(of_originals)
            keys = [[number * IMAGES_AT_ONCE + at] for at in range(len(rows))]
            yield Batch(keys, arrays, sizes[0])

    return batches


def is_table(source: Any) -> bool:
    if isinstance(source, str | Path):
        return Path(source).suffix.lower() in (".csv", ".tsv", ".txt")
    return isinstance(source[0] if isinstance(source, list) and source else source, dict)


def image_path(cell: str | float, row: Row) -> Path:
    """A relative path starts from the table's folder, or else from the working directory."""
    if not isinstance(cell, str):
        raise InputError(f"{row.place} has no image.")
    written = Path(cell.replace("\\", "/"))
    beside_table = row.file.parent / written
    return written if written.is_file() and not beside_table.is_file() else beside_table
