"""Segmentation masks: a value for each pixel, which is never interpolated."""

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
import pyarrow as pa
from PIL import Image, ImageOps

from feedline.data.columns.rows import Rows
from feedline.data.fields.image.decoding import ORIGINALS, Decoder, is_path, orientation
from feedline.data.reading.layout import MASK, TARGET
from feedline.errors import DamagedSample

MASK_VALUES = 2**16


def decode_masks(rows: Rows, image: str, decoder: Decoder, locate: Callable[[int], str]) -> Rows:
    """Each mask at the size of its decoded image and, as the target, the values that it holds."""
    masks: list[Any] = [None] * len(rows)
    found: list[str | None] = [None] * len(rows)
    for row, (position, value) in enumerate(
        zip(rows.ids.tolist(), rows.columns[MASK], strict=True)
    ):
        if position in rows.damaged:
            continue
        try:
            mask = _read(value, decoder, tuple(rows.columns[image + ORIGINALS][row, :2]))
        except DamagedSample as error:
            rows.damaged[position] = f"{locate(position)}: {error}"
            continue
        found[row] = ",".join(map(str, np.flatnonzero(np.bincount(mask.reshape(-1)))))
        size = rows.columns[image][row].shape[1::-1]
        masks[row] = cv2.resize(mask, size, interpolation=cv2.INTER_NEAREST_EXACT)[..., None]
    columns = rows.columns | {MASK: masks, TARGET: pa.array(found, pa.string())}
    return Rows(rows.ids, columns, rows.damaged)


def _read(value: Any, decoder: Decoder, size: tuple[int, ...]) -> np.ndarray:
    if value is None:
        raise DamagedSample("there is no mask for it.")
    mask = decoder.with_image(value, _values)
    if mask.shape != size:
        raise DamagedSample(
            f"the image is {size[0]} x {size[1]}, but its mask"
            f"{f' {value}' if is_path(value) else ''} is {mask.shape[0]} x {mask.shape[1]}."
        )
    return mask


def _values(mask: Image.Image) -> np.ndarray:
    if mask.format == "JPEG":
        raise ValueError("JPEG blurs a mask's values. Save the masks as PNG")
    mask.load()
    values = np.asarray(mask if orientation(mask) == 1 else ImageOps.exif_transpose(mask))
    if values.ndim == 3:
        colors = values[..., : 3 if values.shape[2] > 2 else 1]
        if (colors != colors[..., :1]).any():
            raise ValueError("a mask needs an index or a palette, and this has RGB colours")
        values = values[..., 0]
    whole = values.astype(np.uint16)
    if (whole != values).any():
        raise ValueError(f"a mask holds whole numbers from 0 to {MASK_VALUES - 1}")
    return whole
