"""Pictures of samples, drawn with Pillow. All lengths are in pixels."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from feedline.errors import printable

#: A sample's picture is shrunk until its shorter side has this length, and no further.
SHARP_SIDE = 320
#: TensorBoard shows a picture 215 high and at least 300 wide. Twice that is sharp on any screen.
CARD_WIDTH, CARD_HEIGHT = 600, 430
FONT_SIZE = 23
LINE_HEIGHT = 27
INK = (28, 36, 48)
TRUE_COLOR, PREDICTED_COLOR = (0, 230, 90), (255, 45, 45)

# A step of about 0.38 of the colour wheel, the golden angle, keeps successive hues far apart.
_HUE_STEP = 98
_GRID_COLUMNS = 3
_GRID_GAP = 8
_TINT = 0.35
_OUTLINE = 2
_KEYPOINT_RADIUS = 5
_FIRST_LETTER_LACKED = 128
_SYSTEM_FONTS = ("DejaVuSans.ttf", "Arial.ttf", "arial.ttf")
_LEAST_BOX_FONT, _CAPTION_MARGIN, _LEAST_LINES_IN_A_BOX = 11, 2, 3
#: On a colour with more luminance, text is black.
_LUMINANCE, _BRIGHT = (0.299, 0.587, 0.114), 125
#: Left, top, right and bottom.
Rectangle = tuple[float, float, float, float]


def _class_palette() -> np.ndarray:
    black = (0, 0, 0)
    saturation, brightness = 220, 255
    colors = [(index * _HUE_STEP % 256, saturation, brightness) for index in range(255)]
    hsv_bytes = np.array([black, *colors], np.uint8).tobytes()
    row_of_colors = Image.frombytes("HSV", (256, 1), hsv_bytes).convert("RGB")
    return np.asarray(row_of_colors)[0]


#: 256 x 3: an RGB colour for each class of a mask. Class 0, usually the background, is black.
PALETTE = _class_palette()


def as_picture(image: np.ndarray) -> Image.Image:
    """A C x H x W image with values from 0 to 1."""
    rgb = np.broadcast_to(image, (3, *image.shape[1:]))
    return Image.fromarray(np.rint(255 * rgb).astype(np.uint8).transpose(1, 2, 0))


def fitted(picture: Image.Image, width: int, height: int) -> Image.Image:
    """In RGB, and as large as fits."""
    scale = min(width / picture.width, height / picture.height)
    size = max(round(picture.width * scale), 1), max(round(picture.height * scale), 1)
    # A small image is enlarged without smoothing, so that it shows the pixels the model gets.
    resampling = Image.Resampling.NEAREST if scale > 2 else Image.Resampling.BILINEAR
    return picture.convert("RGB").resize(size, resampling)


def with_mask(picture: Image.Image, classes: np.ndarray) -> Image.Image:
    """Each class but the first is tinted and outlined, and ignored pixels are white.

    The mask is stretched over the whole picture.
    """
    picture = fitted(picture, SHARP_SIDE, SHARP_SIDE)
    mask = Image.fromarray(classes.astype(np.int32))
    classes = np.asarray(mask.resize(picture.size, Image.Resampling.NEAREST))
    is_edge = np.zeros(classes.shape, bool)
    for labels, edges in ((classes, is_edge), (classes.T, is_edge.T)):
        differs = labels[_OUTLINE:] != labels[:-_OUTLINE]
        edges[_OUTLINE:] |= differs
        edges[:-_OUTLINE] |= differs
    tint = Image.fromarray(classes.astype(np.uint8))
    tint.putpalette(PALETTE.tobytes())
    tint = tint.convert("RGB")
    tint.paste("white", mask=Image.fromarray(classes < 0))
    opacity = np.where(is_edge, np.uint8(255), np.uint8(255 * _TINT)) * (classes != 0)
    picture.paste(tint, mask=Image.fromarray(opacity))
    return picture


def with_points(
    picture: Image.Image, true: np.ndarray, predicted: np.ndarray | None = None
) -> Image.Image:
    """Points are K x 2 shares of the width and height. A true one that is NaN is hidden."""
    picture = fitted(picture, SHARP_SIDE, SHARP_SIDE)
    draw, is_visible = ImageDraw.Draw(picture), ~np.isnan(true).any(axis=1)
    true = true[is_visible] * picture.size
    if predicted is not None:
        predicted = np.nan_to_num(predicted[is_visible]).clip(0, 1) * picture.size
        for start, end in zip(true.tolist(), predicted.tolist(), strict=True):
            draw.line([*start, *end], "white", width=2)
    for points, color in ((true, TRUE_COLOR), (predicted, PREDICTED_COLOR)):
        for point in [] if points is None else points.tolist():
            draw.circle(point, _KEYPOINT_RADIUS, color, outline="black")
    return picture


def labelled_grid(
    pictures: Sequence[Image.Image], captions: Sequence[Sequence[str]]
) -> Image.Image:
    """A few pictures on one of TensorBoard's cards, each with a few lines of caption."""
    columns = _grid_columns(len(pictures))
    lines = max(map(len, captions))
    width, height = room_in_grid(len(pictures), lines)
    cell_width, cell_height = width + _GRID_GAP, height + _GRID_GAP + LINE_HEIGHT * lines
    canvas, draw = blank_card()
    for index, (picture, caption) in enumerate(zip(pictures, captions, strict=True)):
        row, column = divmod(index, columns)
        left, top = column * cell_width, row * cell_height
        thumbnail = fitted(picture, width, max(height, 1))
        canvas.paste(thumbnail, (left, top))
        for number, line in enumerate(caption):
            corner = (left, top + thumbnail.height + 2 + number * LINE_HEIGHT)
            write(draw, corner, shortened(line, width))
    return canvas


def _grid_columns(count: int) -> int:
    """The fewest that need no further row, so that four pictures make a square."""
    return math.ceil(count / math.ceil(count / _GRID_COLUMNS))


def room_in_grid(count: int, caption_lines: int) -> tuple[int, int]:
    """The width and height that `labelled_grid` has for each of so many pictures."""
    columns = _grid_columns(count)
    cell_height = CARD_HEIGHT // math.ceil(count / columns)
    return CARD_WIDTH // columns - _GRID_GAP, cell_height - _GRID_GAP - LINE_HEIGHT * caption_lines


def blank_card() -> tuple[Image.Image, ImageDraw.ImageDraw]:
    canvas = Image.new("RGB", (CARD_WIDTH, CARD_HEIGHT), "white")
    return canvas, ImageDraw.Draw(canvas)


def write(
    draw: ImageDraw.ImageDraw,
    place: tuple[float, float],
    text: str,
    color: str | tuple[int, ...] = INK,
    anchor: str = "la",
) -> None:
    """In thick strokes, since TensorBoard shrinks a picture by dropping pixels."""
    letters, left, top = _letters(text, anchor)
    for right, down in ((0, 0), (1, 0), (0, 1)):
        draw.bitmap((round(place[0]) + left + right, round(place[1]) + top + down), letters, color)


@lru_cache(maxsize=512)
def _letters(text: str, anchor: str) -> tuple[Image.Image, int, int]:
    """As a mask, and where its corner lies. Text is slow to draw, and most labels come again."""
    left, top, right, bottom = map(int, _font().getbbox(text, anchor=anchor))
    letters = Image.new("L", (right - left + 1, bottom - top + 1))
    ImageDraw.Draw(letters).text((-left, -top), text, 255, _font(), anchor)
    return letters, left, top


@cache
def _font() -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(FONT_SIZE)


@lru_cache(maxsize=16)
def system_font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Pillow's own font has no accents, so one of the system's is tried first."""
    for name in _SYSTEM_FONTS:
        with suppress(OSError):
            return ImageFont.truetype(name, size)
    return ImageFont.load_default(size)


@cache
def _letter_width(letter: str) -> float:
    return _font().getlength(letter)


def can_write(text: str) -> bool:
    """Whether the font has all of its letters."""
    return all(ord(letter) < _FIRST_LETTER_LACKED for letter in text)


def text_width(text: str) -> float:
    return sum(map(_letter_width, text))


def shortened(text: str, width: float) -> str:
    """The text on one line. If it is wider, two dots take the place of its middle."""
    text = printable(" ".join(text.split()))
    if text_width(text) <= width:
        return text
    kept = min(len(text), int(width) // 4) // 2
    while kept > 1 and text_width(f"{text[:kept]}..{text[-kept:]}") > width:
        kept -= 1
    return f"{text[:kept]}..{text[-kept:]}"


class DrawnBox(NamedTuple):
    #: x_min, y_min, x_max and y_max, as shares of the picture's width and height.
    corners: Sequence[float]
    color: tuple[int, ...]
    caption: str = ""
    #: For a box that should not catch the eye.
    is_thin: bool = False


def class_color(label: int) -> tuple[int, ...]:
    return tuple(PALETTE[1 + label % (len(PALETTE) - 1)].tolist())


def with_boxes(picture: Image.Image, boxes: Sequence[DrawnBox]) -> Image.Image:
    """At the picture's own size. The first box lies on top, and no line crosses a caption."""
    picture = picture.convert("RGB")
    draw, longest = ImageDraw.Draw(picture), max(picture.size)
    font, thick = system_font(max(longest // 32, _LEAST_BOX_FONT)), max(longest // 160, 2)
    last_pixel = np.array(picture.size) - 1
    outlines = []
    for box in boxes:
        ends = np.nan_to_num(np.reshape(box.corners, (2, 2))).clip(0, 1) * picture.size
        outlines.append(np.minimum(np.sort(ends, axis=0).round(), last_pixel).flatten().tolist())
    for box, outline in zip(boxes[::-1], outlines[::-1], strict=True):
        width = thick // 2 if box.is_thin else thick
        # The line lies around the box, so that it does not hide a small object.
        left, top, right, bottom = np.add(outline, np.array([-1, -1, 1, 1]) * (width // 2)).tolist()
        draw.rectangle((left, top, right, bottom), None, box.color, width)

    captions: list[tuple[Rectangle, str, tuple[int, ...]]] = []
    for box, outline in zip(boxes, outlines, strict=True):
        if text := printable(" ".join(box.caption.split())):
            size = font.getlength(text) + 2 * _CAPTION_MARGIN, font.getbbox("Ag")[3] + 1
            taken = [place for place, _, _ in captions]
            captions.append((_caption_place(outline, size, picture.size, taken), text, box.color))
    for place, text, color in reversed(captions):
        is_bright = np.dot(color[:3], _LUMINANCE) > _BRIGHT
        draw.rectangle(place, color)
        corner = place[0] + _CAPTION_MARGIN, place[1]
        draw.text(corner, text, "black" if is_bright else "white", font)
    return picture


def _caption_place(
    box: Sequence[float], size: tuple[float, float], frame: tuple[int, int], taken: list[Rectangle]
) -> Rectangle:
    """Above the box, or else wherever along it no other caption is. It stays in the frame."""
    width, height = size
    left = max(min(box[0], frame[0] - width), 0)
    outside, inside = [box[1] - height, box[3]], [box[1], box[3] - height]
    # Inside a small box, it would hide the object.
    is_small = box[3] - box[1] < _LEAST_LINES_IN_A_BOX * height
    tops = [*outside, *inside] if is_small else [outside[0], *inside, outside[1]]
    tops = [top for top in tops if 0 <= top <= frame[1] - height] or [0]
    places = [(left, top, left + width, top + height) for top in tops]
    others = np.reshape(taken, (-1, 4))

    def is_free(place: Rectangle) -> bool:
        return not ((others[:, :2] < place[2:]) & (others[:, 2:] > place[:2])).all(axis=1).any()

    return next(filter(is_free, places), places[0])
