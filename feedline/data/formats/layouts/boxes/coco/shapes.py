"""An object's `segmentation`: packed into bytes, and later drawn with pycocotools' pixels.

The first byte tells the form. Polygons follow as doubles, each after its count of numbers. A run
length encoding (RLE) has its height and width as doubles, then its runs as doubles or as text.
A `ValueError` says what is wrong with a shape.
"""

from array import array
from typing import Any

import numpy as np

_POLYGONS, _RUNS, _COMPRESSED_RUNS = b"P", b"R", b"C"
_RUNS_START = 17
#: The C code takes some hundred bytes for each pixel of an outline, and counts in 32 bits.
_LONGEST_OUTLINE, _FARTHEST_POINT = 2**22, 2**24
_MOST_PIXELS = 2**31 - 1
_MOST_CHARACTERS_OF_A_RUN = 7


def pack(segmentation: Any) -> bytes:
    """It is empty where the annotation has no shape."""
    try:
        if isinstance(segmentation, dict) and segmentation:
            return _packed_runs(segmentation["size"], segmentation["counts"])
        if not segmentation or segmentation == [[]]:
            return b""
        numbers = array("d")
        for polygon in segmentation if isinstance(segmentation[0], list) else [segmentation]:
            numbers.append(len(polygon))
            numbers.fromlist(polygon)
        return _POLYGONS + numbers.tobytes()
    except (TypeError, KeyError, ValueError):
        raise ValueError(
            "its segmentation is neither polygons of numbers nor RLE with size and counts"
        ) from None


def _packed_runs(size: list[int], counts: str | list[int]) -> bytes:
    height, width = size
    if isinstance(counts, str):
        return _COMPRESSED_RUNS + array("d", [height, width]).tobytes() + counts.encode()
    return _RUNS + array("d", [height, width, *counts]).tobytes()


def bounding_box(shape: bytes) -> list[float]:
    """As COCO's `bbox`: x, y, width and height."""
    if shape.startswith(_POLYGONS):
        points = np.concatenate(_polygons(shape)).reshape(-1, 2)
        start, end = points.min(axis=0), points.max(axis=0)
        return [*start.tolist(), *(end - start).tolist()]
    from faster_coco_eval.core import mask  # Most runs never need the library's import.

    height, width, runs = _runs(shape)
    encoded = mask.frPyObjects({"size": [height, width], "counts": runs.tolist()}, height, width)
    return [float(number) for number in mask.toBbox(encoded)]


def covered_pixels(shape: bytes, height: int, width: int) -> np.ndarray:
    """Where the object is, as positions in an image that is flattened column by column."""
    if shape.startswith(_POLYGONS):
        runs = _runs_of_polygons(_polygons(shape), height, width)
    else:
        *size, runs = _runs(shape)
        if size != [height, width]:
            raise ValueError(
                f"its RLE is for {size[0]} x {size[1]} pixels, but the image has {height} x {width}"
            )
    lengths = runs[1::2]
    skipped_before = runs[::2].cumsum()[: len(lengths)]
    return np.repeat(skipped_before, lengths) + np.arange(lengths.sum())


def _polygons(shape: bytes) -> list[np.ndarray]:
    numbers, polygons = np.frombuffer(shape[1:]), []
    while len(numbers):
        count = int(numbers[0])
        if count % 2:
            raise ValueError(f"one of its polygons has {count} numbers, which are no pairs of x, y")
        polygons.append(numbers[1 : count + 1])
        numbers = numbers[count + 1 :]
    return polygons


def _runs_of_polygons(polygons: list[np.ndarray], height: int, width: int) -> np.ndarray:
    from faster_coco_eval.core import mask

    if all(len(polygon) <= 2 for polygon in polygons):
        raise ValueError("its polygons have one point each. A polygon is [x, y, x, y, ...]")
    # Two points have no area, and the library would take their four numbers for a box.
    polygons = [polygon for polygon in polygons if len(polygon) >= 6]
    if not polygons:
        return np.zeros(1, np.int64)
    points = np.concatenate(polygons).reshape(-1, 2)
    is_near = np.abs(points).max() <= _FARTHEST_POINT
    if not is_near or np.abs(np.diff(points, axis=0)).max(axis=1).sum() > _LONGEST_OUTLINE:
        raise ValueError("its polygons reach far beyond the image, or are too long to draw")
    if height * width > _MOST_PIXELS:
        raise ValueError("the image has more pixels than COCO's masks can count")
    encoded = mask.frPyObjects([polygon.tolist() for polygon in polygons], height, width)
    return _decompressed(mask.merge(encoded)["counts"])


def _runs(shape: bytes) -> tuple[int, int, np.ndarray]:
    """The height, the width, and the lengths of the runs of background and object in turn."""
    height, width = map(int, np.frombuffer(shape[1:_RUNS_START]))
    if shape.startswith(_RUNS):
        runs = np.frombuffer(shape[_RUNS_START:])
    else:
        runs = _decompressed(shape[_RUNS_START:])
    has_size = min(height, width) > 0 and height * width <= _MOST_PIXELS
    are_lengths = ((runs >= 0) & (runs <= _MOST_PIXELS) & (runs % 1 == 0)).all()
    if not (has_size and are_lengths and runs.sum() == height * width):
        raise ValueError(f"the counts of its RLE do not add up to its size, {height} x {width}")
    return height, width, runs.astype(np.int64)


def _decompressed(text: bytes) -> np.ndarray:
    """The library does this too, but in C and without a check of what it reads.

    A character has five bits of a signed number, the lowest first, and a sixth if more follow.
    From the fourth on, the numbers are differences from the run before the last.
    """
    codes = np.frombuffer(text, np.uint8).astype(np.int64) - ord("0")
    ends = np.flatnonzero(codes < 32)
    lengths = np.diff(ends, prepend=-1)
    is_whole = len(ends) > 0 and ends[-1] == len(codes) - 1 and 0 <= codes.min() <= codes.max() < 64
    if not is_whole or lengths.max() > _MOST_CHARACTERS_OF_A_RUN:
        raise ValueError("the counts of its RLE are not in COCO's compressed form")
    starts = ends + 1 - lengths
    places = np.arange(len(codes)) - np.repeat(starts, lengths)
    runs = np.add.reduceat((codes & 31) << (5 * places), starts)
    runs -= (codes[ends] >> 4) << (5 * lengths)
    runs[1::2] = runs[1::2].cumsum()
    runs[2::2] = runs[2::2].cumsum()
    return runs
