"""Arrays of numbers, which reach the model as they are."""

import csv
import math
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from feedline.inference.export.script.batches import About, Batch, InputError, in_batches

VALUES_AT_ONCE = 2**16


def array_reader(about: About) -> Callable[[Any], Iterator[Batch]]:
    (wanted,) = about["inputs"]
    shape = tuple(wanted["shape"][1:])
    batch_size = min(VALUES_AT_ONCE // math.prod(shape) + 1, 256)

    def batches(source: Any) -> Iterator[Batch]:
        for batch in in_batches(enumerate(samples_in(source, shape)), batch_size):
            arrays = [checked(sample, at, shape, wanted["dtype"]) for at, sample in batch]
            yield Batch([[at] for at, _ in batch], [np.stack(arrays)])

    return batches


def samples_in(source: Any, shape: tuple[int, ...]) -> Iterable[Any]:
    """`source` is an array of samples, a .npy file, or a CSV file with a line for each."""
    if not isinstance(source, str | os.PathLike):
        return source
    if Path(source).suffix.lower() != ".npy":
        return samples_in_csv(Path(source), shape)
    try:
        return np.atleast_1d(np.load(source, mmap_mode="r", allow_pickle=False))
    except (ValueError, EOFError):
        raise InputError(f"{source} is no .npy file of numbers.") from None


def samples_in_csv(path: Path, shape: tuple[int, ...]) -> Iterator[np.ndarray]:
    with path.open(newline="", encoding="utf-8-sig", errors="replace") as file:
        for line, cells in enumerate(csv.reader(file), 1):
            is_header = line == 1 and all(cell.strip().isidentifier() for cell in cells)
            if is_header or not cells:
                continue
            if line == 1 and len(cells) > 2 and cells == list(map(str, range(len(cells)))):
                raise InputError(f"{path} begins with 0,1,2, as pandas' header does. Remove it.")
            try:
                yield np.array(cells, float).reshape(shape)
            except ValueError:
                raise InputError(
                    f"{path}, line {line}, must be {math.prod(shape)} numbers with commas between."
                ) from None


def checked(sample: Any, position: int, shape: tuple[int, ...], dtype: str) -> np.ndarray:
    array = np.asarray(sample)
    if array.shape != shape:
        raise InputError(f"Sample {position} has the shape {array.shape}. The run's is {shape}.")
    if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        raise InputError(f"Sample {position} holds NaN, an infinite value or no numbers.")
    converted = array.astype(dtype)
    if converted.dtype.kind != "f" and (converted != array).any():
        raise InputError(f"Sample {position} has values that are no {dtype}, as the run's were.")
    return converted
