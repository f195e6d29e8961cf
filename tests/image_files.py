"""Writes images that Pillow cannot, and class folders of any images."""

import struct
import zlib
from pathlib import Path

import cv2
import numpy as np
from PIL import Image


def tiff(values, *, order="<", tile=None, planar=False, deflate=False, more=None):
    """One page of any type and any number of bands, in strips of three rows or in tiles."""
    height, width, bands = values.shape
    values = values.astype(values.dtype.newbyteorder(order))
    blocks = []
    for plane in np.split(values, bands if planar else 1, axis=2):
        if tile:
            plane = np.pad(plane, [(0, -height % tile), (0, -width % tile), (0, 0)])
        for top in range(0, height, tile or 3):
            for left in range(0, width, tile or width):
                block = plane[top : top + (tile or 3), left : left + (tile or width)].tobytes()
                blocks.append(zlib.compress(block) if deflate else block)
    offsets = 8 + np.cumsum([0, *map(len, blocks)])
    tags = {256: [width], 257: [height], 258: [8 * values.itemsize] * bands}
    tags |= {259: [8 if deflate else 1], 262: [1], 277: [bands], 284: [1 + planar]}
    tags[339] = ["?uif".index(values.dtype.kind)] * bands
    places = [offsets[:-1].tolist(), list(map(len, blocks))]
    if tile:
        tags |= {322: [tile], 323: [tile], 324: places[0], 325: places[1]}
    else:
        tags |= {278: [3], 273: places[0], 279: places[1]}
    content, entries = b"".join(blocks), b""
    for tag, items in sorted((tags | (more or {})).items()):
        is_text = isinstance(items, bytes)
        data = items if is_text else struct.pack(f"{order}{len(items)}I", *items)
        entries += struct.pack(f"{order}HHI", tag, 2 if is_text else 4, len(items))
        if len(data) > 4:
            data, content = struct.pack(f"{order}I", 8 + len(content)), content + data
        entries += data.ljust(4, b"\0")
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(content))
    return start + content + struct.pack(f"{order}H", len(entries) // 12) + entries + bytes(4)


def by_opencv(extension, values, *options):
    """From RGB or RGBA."""
    blue_first = values[..., [2, 1, 0, 3][: values.shape[2]]] if values.ndim == 3 else values
    return cv2.imencode(extension, blue_first, list(options))[1].tobytes()


def warnings_in(capsys):
    """Those since the last call."""
    return "".join(line for line in capsys.readouterr().err.splitlines() if "Warning" in line)


def save(path, image, **options):
    """`image` is a file's content, an array, a PIL image or a list of frames."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    if isinstance(image, bytes):
        Path(path).write_bytes(image)
        return
    frames = image if isinstance(image, list) else [image]
    first, *others = (
        Image.fromarray(one) if isinstance(one, np.ndarray) else one for one in frames
    )
    first.save(path, **options, **({"save_all": True, "append_images": others} if others else {}))


def class_folders(draw, extension="png", names="ab", count=8, root="photos"):
    """The classes take turns. In source order, all of the first come before the second."""
    for index in range(count):
        save(f"{root}/{names[index % len(names)]}/{index:02}.{extension}", draw(index))
    return ["dataset=imagefolder", f"dataset.path={root}"]
