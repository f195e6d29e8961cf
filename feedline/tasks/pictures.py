"""The pictures that TensorBoard shows, drawn with Pillow."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

_CELL, _LINE = 112, 15
_INK, _BLUE = (30, 30, 30), np.array([31, 99, 180])


# Black, and then hues that lie far apart.
_HUES = [[(0, 0, 0), *((index * 98 % 256, 220, 255) for index in range(255))]]
PALETTE = np.asarray(
    Image.frombytes("HSV", (256, 1), np.array(_HUES, np.uint8).tobytes()).convert("RGB")
)[0]


def _pen(width: int, height: int) -> tuple[Image.Image, ImageDraw.ImageDraw]:
    page = Image.new("RGB", (width, height), "white")
    pen = ImageDraw.Draw(page)
    pen.font = ImageFont.load_default(12)
    return page, pen


def _short(text: str, most: int = 18) -> str:
    text = " ".join(text.split())
    return text if len(text) <= most else text[: most - 2] + ".."


def overlaid(image: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """The image tinted by each pixel's class. Ignored pixels are white."""
    colors = np.where(classes[..., None] < 0, 255, PALETTE[classes.astype(int) % 256])
    return 0.5 * image.mean(0) + 0.5 * colors.transpose(2, 0, 1) / 255


def labelled_grid(
    images: Sequence[np.ndarray],
    captions: Sequence[Sequence[str]],
    points: Sequence[np.ndarray] = (),
) -> Image.Image:
    """Each image is C x H x W, from 0 to 1. Each caption is a few lines.

    `points` are N x K x 2 shares of the width and height: the true ones, then the predicted.
    """
    columns = min(len(images), 8)
    width, height = _CELL + 8, _CELL + 8 + _LINE * len(captions[0])
    page, pen = _pen(columns * width, -(-len(images) // columns) * height)
    for index, (image, caption) in enumerate(zip(images, captions, strict=True)):
        pixels = np.rint(255 * np.broadcast_to(image, (3, *image.shape[1:]))).astype(np.uint8)
        picture = Image.fromarray(pixels.transpose(1, 2, 0))
        scale = _CELL / max(picture.size)
        size = (max(round(picture.width * scale), 1), max(round(picture.height * scale), 1))
        method = Image.Resampling.NEAREST if scale > 1 else Image.Resampling.BILINEAR
        left, top = index % columns * width + 4, index // columns * height + 4
        page.paste(picture.resize(size, method), (left, top))
        for some, color in zip(points, ("lime", "red"), strict=False):
            for x, y in some[index].clip(0, 1) * size + (left, top):
                pen.ellipse((x - 2, y - 2, x + 2, y + 2), color)
        for line, text in enumerate(caption):
            pen.text((left, top + size[1] + 1 + line * _LINE), _short(text), _INK)
    return page


def confusion_matrix(counts: np.ndarray, names: Sequence[str]) -> Image.Image:
    """Rows are the true classes. The shade is the share of the row."""
    cell, margin = max(40, 320 // len(names)), 140
    side = margin + cell * len(names) + 10
    page, pen = _pen(side, side)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    for (row, column), share in np.ndenumerate(shares):
        left, top = margin + column * cell, margin + row * cell
        shade = tuple(np.rint(245 + (_BLUE - 245) * share**0.5).astype(int).tolist())
        pen.rectangle((left, top, left + cell - 2, top + cell - 2), shade)
        if count := counts[row, column]:
            pen.text(
                (left + cell / 2, top + cell / 2),
                str(count),
                "white" if share > 0.4 else _INK,
                anchor="mm",
            )
    for title, anchor, x in (("true", "rm", margin - 6), ("predicted", "lm", 6)):
        strip, writer = _pen(margin, cell * len(names))
        for index, name in enumerate(names):
            writer.text((x, (index + 0.5) * cell), _short(name, 20), _INK, anchor=anchor)
        is_true = title == "true"
        page.paste(
            strip if is_true else strip.rotate(90, expand=True),
            (0, margin) if is_true else (margin, 0),
        )
    pen.text((8, margin - 34), "rows: true\ncolumns: predicted", _INK)
    return page


def scatter(true: np.ndarray, predicted: np.ndarray) -> Image.Image:
    side, margin = 420, 70
    page, pen = _pen(side + margin + 30, side + margin)
    low, high = min(true.min(), predicted.min()), max(true.max(), predicted.max())
    span = (high - low) or 1
    bottom = 20 + side
    pen.rectangle((margin, 20, margin + side, bottom), outline=_INK)
    pen.line((margin, bottom, margin + side, 20), (190, 190, 190))
    for x, y in zip((true - low) / span * side, (predicted - low) / span * side, strict=True):
        pen.ellipse(
            (margin + x - 1.5, bottom - y - 1.5, margin + x + 1.5, bottom - y + 1.5), tuple(_BLUE)
        )
    for share in (0, 0.25, 0.5, 0.75, 1):
        text = f"{low + share * span:.4g}"
        pen.text((margin + share * side, bottom + 6), text, _INK, anchor="mt")
        pen.text((margin - 6, bottom - share * side), text, _INK, anchor="rm")
    pen.text((margin + side / 2, bottom + 28), "true", _INK, anchor="mt")
    pen.text((margin, 3), "predicted", _INK)
    return page
