"""Writing the predictions: whole or not at all, and over nothing but earlier predictions."""

import csv
import math
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from PIL import Image

from feedline.inference.export.script.batches import About, InputError


def write_table(rows: Iterable[list[Any]], output: Path, source: Path, about: About) -> Path:
    script = about["script"]
    header = [*script["keys"], *script["columns"]]
    if output.exists():
        check_may_be_replaced(output, source, header)
    output.parent.mkdir(parents=True, exist_ok=True)
    keys, digits = len(script["keys"]), script["digits"]
    with tempfile.TemporaryDirectory(prefix=".partial", dir=output.parent) as folder:
        partial = Path(folder, "predictions.csv")
        with partial.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(header)
            for row in rows:
                cells = [f"{x:.{digits}g}" if isinstance(x, float) else x for x in row[keys:]]
                writer.writerow(map(as_cell, [*row[:keys], *cells]))
        partial.replace(output)
    return output


def check_may_be_replaced(output: Path, source: Path, header: list[str]) -> None:
    if not output.is_file() or output.samefile(source):
        raise InputError(f"{output} is the input, or is no file. Name another output.")
    with output.open(newline="", encoding="utf-8", errors="replace") as file, suppress(csv.Error):
        if next(csv.reader(file), header) == header:
            return
    raise InputError(f"{output} exists, and has other columns than these. Name another output.")


def as_cell(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets an apostrophe. Numbers do not."""
    if not isinstance(value, str) or not value.lstrip().startswith(("=", "+", "-", "@")):
        return value
    with suppress(ValueError):
        if math.isfinite(float(value)):
            return value
    return f"'{value}"


def write_masks(rows: Iterable[list[Any]], output: Path, source: Path, about: About) -> Path:
    """PNG files, named and nested like their images, and a table that lists them."""
    if output.suffix.lower() == ".csv":
        table, folder = output, output.with_name(f"{output.stem}_masks")
    else:
        table, folder = output / "predictions.csv", output
    if source.is_dir() and folder.resolve().is_relative_to(source.resolve()):
        raise InputError(f"{folder} lies inside the input. Name another output.")
    if not table.is_file() and folder.is_dir() and any(folder.iterdir()):
        raise InputError(f"{folder} holds other files. Name another output.")

    def saved_rows(staging: Path) -> Iterator[list[Any]]:
        taken: set[str] = set()
        for key, mask in rows:
            picture = Image.fromarray(mask)
            if picture.mode == "L" and about["script"]["palette"]:
                picture.putpalette(bytes.fromhex(about["script"]["palette"]))
            name = free_name(Path(str(key)), source, taken)
            if (folder / name).exists() and (folder / name).samefile(source):
                raise InputError(f"{folder / name} is the input. Name another output.")
            (staging / name).parent.mkdir(parents=True, exist_ok=True)
            picture.save(staging / name, "PNG")
            yield [key, str(folder / name)]
        for file in staging.rglob("*.png"):
            if file.is_file():
                final = folder / file.relative_to(staging)
                final.parent.mkdir(parents=True, exist_ok=True)
                file.replace(final)

    table.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial", dir=table.parent) as staging:
        return write_table(saved_rows(Path(staging)), table, source, about)


def free_name(image: Path, source: Path, taken: set[str]) -> str:
    """Names that differ only in case are one name on some file systems."""
    is_inside = source.is_dir() and image.is_relative_to(source)
    stem = (image.relative_to(source) if is_inside else Path(image.name)).with_suffix("")
    name, numbers = f"{stem}.png", count(2)
    while name.lower() in taken:
        name = f"{stem}_{next(numbers)}.png"
    taken.add(name.lower())
    return name


WRITERS: dict[str, Callable[[Iterable[list[Any]], Path, Path, About], Path]] = {
    "csv": write_table,
    "png": write_masks,
}
