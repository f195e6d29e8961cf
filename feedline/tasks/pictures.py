"""The pictures that TensorBoard shows, drawn with Pillow. All lengths are in pixels."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

_FONT_SIZE = 12
_LINE_HEIGHT = 15
_TEXT_GAP = 6
_INK = (30, 30, 30)
_GREY = (190, 190, 190)
_BLUE = np.array([31, 99, 180])
# A step of about 0.38 of the colour wheel, the golden angle, keeps successive hues far apart.
_HUE_STEP = 98

_GRID_COLUMNS = 8
_THUMBNAIL_SIZE = 112
_THUMBNAIL_PADDING = 4
_CAPTION_CHARACTERS = 18
_KEYPOINT_RADIUS = 2
# The true keypoints have the first colour, and the predicted ones the second.
_KEYPOINT_COLORS = ("lime", "red")

_MATRIX_MIN_SIZE = 320
_MATRIX_MIN_CELL_SIZE = 40
_MATRIX_CELL_GAP = 2
_MATRIX_LABEL_WIDTH = 140
_MATRIX_LABEL_CHARACTERS = 20
_MATRIX_PADDING = 10
_EMPTY_CELL_BRIGHTNESS = 245
# A cell with more than this share of its row is dark, and needs white text.
_DARK_CELL_SHARE = 0.4

_PLOT_SIZE = 420
_PLOT_LEFT_MARGIN = 70
_PLOT_RIGHT_MARGIN = 30
_PLOT_TOP_MARGIN = 20
_PLOT_BOTTOM_MARGIN = 50
_PLOT_DOT_RADIUS = 1.5
_PLOT_TICKS = (0, 0.25, 0.5, 0.75, 1)

_FORECAST_WIDTH, _FORECAST_HEIGHT = 440, 170
_FORECAST_COLUMNS = 2
_FORECAST_TOP_MARGIN, _FORECAST_BOTTOM_MARGIN = 24, 16
_FORECAST_TITLE_CHARACTERS = 50
_ORANGE = (230, 110, 20)
_FUTURE_SHADE = (243, 243, 243)


class ForecastPlot(NamedTuple):
    title: str
    #: NaN where a value is missing.
    true: np.ndarray
    #: For the last of the true values.
    predicted: np.ndarray


def _class_palette() -> np.ndarray:
    black = (0, 0, 0)
    saturation, brightness = 220, 255
    colors = [(index * _HUE_STEP % 256, saturation, brightness) for index in range(255)]
    hsv_bytes = np.array([black, *colors], np.uint8).tobytes()
    row_of_colors = Image.frombytes("HSV", (256, 1), hsv_bytes).convert("RGB")
    return np.asarray(row_of_colors)[0]


#: 256 x 3: an RGB colour for each class of a mask. Class 0, usually the background, is black.
PALETTE = _class_palette()


def overlaid(image: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """A C x H x W image in grey, tinted by each pixel's class. Ignored pixels are tinted white."""
    class_colors = PALETTE[classes.astype(int) % len(PALETTE)]
    is_ignored = classes[..., None] < 0
    tint = np.where(is_ignored, 255, class_colors).transpose(2, 0, 1)
    return 0.5 * image.mean(0) + 0.5 * tint / 255


def labelled_grid(
    images: Sequence[np.ndarray],
    captions: Sequence[Sequence[str]],
    points: Sequence[np.ndarray] = (),
) -> Image.Image:
    """A grid of C x H x W images with values from 0 to 1, each with a few lines of caption.

    `points` has up to two N x K x 2 arrays of shares of the width and height: the true
    keypoints, and then the predicted ones. One that is NaN is not drawn.
    """
    column_count = min(len(images), _GRID_COLUMNS)
    row_count = math.ceil(len(images) / column_count)
    cell_width = _THUMBNAIL_SIZE + 2 * _THUMBNAIL_PADDING
    cell_height = cell_width + _LINE_HEIGHT * len(captions[0])
    canvas, draw = _blank_canvas(column_count * cell_width, row_count * cell_height)
    for index, (image, caption) in enumerate(zip(images, captions, strict=True)):
        row, column = divmod(index, column_count)
        left = column * cell_width + _THUMBNAIL_PADDING
        top = row * cell_height + _THUMBNAIL_PADDING
        thumbnail = _thumbnail(image)
        canvas.paste(thumbnail, (left, top))
        for keypoints, color in zip(points, _KEYPOINT_COLORS, strict=False):
            visible = keypoints[index][~np.isnan(keypoints[index]).any(axis=1)]
            for x, y in visible.clip(0, 1) * thumbnail.size + (left, top):
                draw.ellipse(_box_around(x, y, _KEYPOINT_RADIUS), color)
        caption_top = top + thumbnail.height + 1
        for line_number, line in enumerate(caption):
            line_top = caption_top + line_number * _LINE_HEIGHT
            draw.text((left, line_top), _shortened(line, _CAPTION_CHARACTERS), _INK)
    return canvas


def confusion_matrix(counts: np.ndarray, names: Sequence[str]) -> Image.Image:
    """Rows are the true classes, and columns the predicted. A cell's shade is its row's share."""
    margin = _MATRIX_LABEL_WIDTH
    cell_size = max(_MATRIX_MIN_CELL_SIZE, _MATRIX_MIN_SIZE // len(names))
    canvas_size = margin + cell_size * len(names) + _MATRIX_PADDING
    canvas, draw = _blank_canvas(canvas_size, canvas_size)

    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    for (row, column), share in np.ndenumerate(shares):
        left = margin + column * cell_size
        top = margin + row * cell_size
        filled_size = cell_size - _MATRIX_CELL_GAP
        draw.rectangle((left, top, left + filled_size, top + filled_size), _cell_color(share))
        count = counts[row, column]
        if count:
            centre = (left + cell_size / 2, top + cell_size / 2)
            text_color = "white" if share > _DARK_CELL_SHARE else _INK
            draw.text(centre, str(count), text_color, anchor="mm")

    row_labels = _class_labels(names, cell_size, x=margin - _TEXT_GAP, anchor="rm")
    canvas.paste(row_labels, (0, margin))
    column_labels = _class_labels(names, cell_size, x=_TEXT_GAP, anchor="lm")
    canvas.paste(column_labels.rotate(90, expand=True), (margin, 0))
    legend_corner = (8, margin - 34)
    draw.text(legend_corner, "rows: true\ncolumns: predicted", _INK)
    return canvas


def scatter(true: np.ndarray, predicted: np.ndarray) -> Image.Image:
    """Predicted values against true ones, on equal axes, so that perfect ones form the diagonal."""
    left, top = _PLOT_LEFT_MARGIN, _PLOT_TOP_MARGIN
    right, bottom = left + _PLOT_SIZE, top + _PLOT_SIZE
    canvas, draw = _blank_canvas(right + _PLOT_RIGHT_MARGIN, bottom + _PLOT_BOTTOM_MARGIN)
    draw.rectangle((left, top, right, bottom), outline=_INK)
    draw.line((left, bottom, right, top), _GREY)

    lowest = min(true.min(), predicted.min())
    highest = max(true.max(), predicted.max())
    span = (highest - lowest) or 1
    x_offsets = (true - lowest) / span * _PLOT_SIZE
    y_offsets = (predicted - lowest) / span * _PLOT_SIZE
    for x_offset, y_offset in zip(x_offsets, y_offsets, strict=True):
        dot = _box_around(left + x_offset, bottom - y_offset, _PLOT_DOT_RADIUS)
        draw.ellipse(dot, tuple(_BLUE))

    for share in _PLOT_TICKS:
        label = f"{lowest + share * span:.4g}"
        draw.text((left + share * _PLOT_SIZE, bottom + _TEXT_GAP), label, _INK, anchor="mt")
        draw.text((left - _TEXT_GAP, bottom - share * _PLOT_SIZE), label, _INK, anchor="rm")
    x_title_position = (left + _PLOT_SIZE / 2, bottom + 28)
    y_title_position = (left, 3)
    draw.text(x_title_position, "true", _INK, anchor="mt")
    draw.text(y_title_position, "predicted", _INK)
    return canvas


def forecast_grid(plots: Sequence[ForecastPlot]) -> Image.Image:
    """Each forecast as a line over the true values, with the rows that it forecasts shaded."""
    cell_width = _PLOT_LEFT_MARGIN + _FORECAST_WIDTH + _PLOT_RIGHT_MARGIN
    cell_height = _FORECAST_TOP_MARGIN + _FORECAST_HEIGHT + _FORECAST_BOTTOM_MARGIN
    column_count = min(len(plots), _FORECAST_COLUMNS)
    row_count = math.ceil(len(plots) / column_count)
    canvas, draw = _blank_canvas(column_count * cell_width, row_count * cell_height)
    for index, plot in enumerate(plots):
        row, column = divmod(index, column_count)
        left, top = (
            column * cell_width + _PLOT_LEFT_MARGIN,
            row * cell_height + _FORECAST_TOP_MARGIN,
        )
        _draw_forecast(draw, plot, left, top)
    return canvas


def _draw_forecast(draw: ImageDraw.ImageDraw, plot: ForecastPlot, left: int, top: int) -> None:
    right, bottom = left + _FORECAST_WIDTH, top + _FORECAST_HEIGHT
    x = np.linspace(left, right, len(plot.true) + 2)[1:-1]
    future_x = x[-len(plot.predicted) :]
    all_values = np.concatenate([plot.true, plot.predicted])
    lowest, highest = np.nanmin(all_values), np.nanmax(all_values)
    draw.rectangle((future_x[0], top, right, bottom), _FUTURE_SHADE)
    draw.rectangle((left, top, right, bottom), outline=_GREY)
    for xs, values, color in ((x, plot.true, tuple(_BLUE)), (future_x, plot.predicted, _ORANGE)):
        ys = bottom - (values - lowest) / ((highest - lowest) or 1) * _FORECAST_HEIGHT
        # A missing value breaks the line, and a value between two such is a dot.
        for stretch in np.ma.clump_unmasked(np.ma.masked_invalid(ys)):
            points = np.column_stack([xs[stretch], ys[stretch]])
            draw.line(points.reshape(-1).tolist(), color, width=2)
            if len(points) == 1:
                draw.ellipse(_box_around(points[0, 0], points[0, 1], _KEYPOINT_RADIUS), color)
    for value, y in ((lowest, bottom), (highest, top)):
        draw.text((left - _TEXT_GAP, y), f"{value:.4g}", _INK, anchor="rm")
    baseline = top - _TEXT_GAP
    draw.text(
        (left, baseline), _shortened(plot.title, _FORECAST_TITLE_CHARACTERS), _INK, anchor="ls"
    )
    draw.text((right, baseline), "forecast", _ORANGE, anchor="rs")
    draw.text((right - draw.textlength("  forecast"), baseline), "true", tuple(_BLUE), anchor="rs")


def _blank_canvas(width: int, height: int) -> tuple[Image.Image, ImageDraw.ImageDraw]:
    canvas = Image.new("RGB", (width, height), "white")
    draw = ImageDraw.Draw(canvas)
    draw.font = ImageFont.load_default(_FONT_SIZE)
    return canvas, draw


def _shortened(text: str, max_characters: int) -> str:
    """The text on one line, and cut off with two dots if it is too long."""
    text = " ".join(text.split())
    if len(text) <= max_characters:
        return text
    return text[: max_characters - 2] + ".."


def _box_around(x: float, y: float, radius: float) -> tuple[float, float, float, float]:
    return x - radius, y - radius, x + radius, y + radius


def _thumbnail(image: np.ndarray) -> Image.Image:
    """A C x H x W image with values from 0 to 1, in RGB and scaled to fit a cell of the grid."""
    rgb = np.broadcast_to(image, (3, *image.shape[1:]))
    pixels = np.rint(255 * rgb).astype(np.uint8)
    picture = Image.fromarray(pixels.transpose(1, 2, 0))
    scale = _THUMBNAIL_SIZE / max(picture.size)
    width = max(round(picture.width * scale), 1)
    height = max(round(picture.height * scale), 1)
    # A small image is enlarged without smoothing, so that it shows the pixels the model gets.
    resampling = Image.Resampling.NEAREST if scale > 1 else Image.Resampling.BILINEAR
    return picture.resize((width, height), resampling)


def _cell_color(share: float) -> tuple[int, ...]:
    """A colour from light grey to blue. The square root keeps small shares visible."""
    color = _EMPTY_CELL_BRIGHTNESS + (_BLUE - _EMPTY_CELL_BRIGHTNESS) * share**0.5
    return tuple(np.rint(color).astype(int).tolist())


def _class_labels(names: Sequence[str], cell_size: int, x: int, anchor: str) -> Image.Image:
    """A strip with the class names one below another, each level with a row of the matrix."""
    strip, draw = _blank_canvas(_MATRIX_LABEL_WIDTH, cell_size * len(names))
    for index, name in enumerate(names):
        y = (index + 0.5) * cell_size
        draw.text((x, y), _shortened(name, _MATRIX_LABEL_CHARACTERS), _INK, anchor=anchor)
    return strip
