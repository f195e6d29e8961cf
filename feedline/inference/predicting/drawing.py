"""`draw=`: each full-size image, with its prediction painted on it and a legend."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, PngImagePlugin

from feedline.addresses import as_path
from feedline.data.columns.rows import Rows
from feedline.data.fields.image.decoding import ORIGINALS, Decoder, is_path, with_channels
from feedline.data.fields.image.raw.opening import open_image
from feedline.data.fields.image.values.format import PixelFormat
from feedline.data.fields.image.values.missing import shown_stand_in
from feedline.data.formats.images.class_folders import list_images
from feedline.data.loading.data import Data
from feedline.errors import FeedlineError
from feedline.files.system import is_folder
from feedline.files.writing import FreeNames, replacing
from feedline.tasks.base import Task
from feedline.tasks.predictions import FoundBox, Marks
from feedline.tasks.review.pictures import PALETTE, DrawnBox, class_color, system_font, with_boxes

#: Each picture has this comment, by which a later command knows that it may replace it.
_SIGNATURE = "A prediction by feedline"
#: With the image's own name, a list of bare ids could lead to the picture too.
_ENDING = ".prediction"
_MOST_STEM_BYTES = 225
_JPEG_QUALITY, _MOST_JPEG_SIDE = 92, 65_000
_MASK_OPACITY = 0.45
_LEAST_FONT_SIZE, _LINES_IN_AN_IMAGE = 12, 32
#: Of more boxes, only the surest have a caption, and a legend names the colours.
_MOST_CAPTIONS = 12
_MOST_LEGEND_LINES, _MOST_LEGEND_CHARACTERS = 24, 48
#: A legend that would hide more of the image than this goes beside it.
_MOST_HIDDEN = 0.2

Color = tuple[int, ...]
#: A line of the legend, and the colour that it explains.
Entry = tuple[str, Color | None]


class Painter:
    def __init__(self, folder: Path, data: Data, task: Task) -> None:
        image = next((model_input for model_input in data.inputs if model_input.has_pixels), None)
        if image is None:
            raise FeedlineError("draw= paints on images, and this run takes none. Leave it out.")
        dataset = data.config.dataset
        source = Path(dataset.path or ".").absolute()
        if dataset.path and is_folder(source) and folder.resolve().is_relative_to(source.resolve()):
            raise FeedlineError(f"draw={folder} lies inside the input. Name another folder.")
        _check_holds_only_pictures(folder)
        self.folder, self.count = folder, 0
        self._data, self._task, self._image = data, task, image
        self._root = as_path(dataset.options.get("root") or "").absolute()
        self._source_folder = source if is_folder(source) else source.parent
        self._decoder = Decoder.of(
            PixelFormat.from_state(image.state.get("format")), dataset.max_pixels
        )
        self._originals = self._read_originals()
        self._names = FreeNames()

    def paint(self, position: int, cells: list[Any]) -> None:
        """Positions must rise from call to call."""
        original = next(value for at, value in self._originals if at == position)
        marks = self._task.marks(cells[: len(self._task.prediction_columns())])
        picture = painted(self._pixels_of(original), marks, self._data.classes)
        name = Path(os.path.abspath(original) if is_path(original) else f"{position}.png")  # noqa: PTH100
        is_jpeg = name.suffix.lower() in (".jpg", ".jpeg") and max(picture.size) < _MOST_JPEG_SIDE
        path = self._free_path(name, ".jpg" if is_jpeg else ".png")
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            if is_jpeg:
                picture.save(file, "JPEG", quality=_JPEG_QUALITY, comment=_SIGNATURE)
            else:
                texts = PngImagePlugin.PngInfo()
                texts.add_text("comment", _SIGNATURE)
                picture.save(file, "PNG", pnginfo=texts, compress_level=3)
        self.count += 1

    def _read_originals(self) -> Iterator[tuple[int, Any]]:
        """Each position, and its image as the format gives it."""
        source, start = self._data.source, 0
        for shard in (shard for part in source.parts for shard in source.shards(part)):
            for sized in source.stream(shard):
                rows = source.rows_of(sized, start)
                if len(rows):
                    yield from zip(rows.ids.tolist(), rows.columns[self._image.column], strict=True)
                start += sized.size

    def _pixels_of(self, original: Any) -> np.ndarray:
        if original is None:
            return with_channels(shown_stand_in(), 3)
        pixels, facts = self._decoder.decode(original)
        column = self._image.column
        rows = Rows(np.arange(1), {column: [pixels], column + ORIGINALS: np.array([facts])})
        return with_channels(self._image.viewable(rows)[0], 3)

    def _free_path(self, image: Path, suffix: str) -> Path:
        roots = [root for root in (self._source_folder, self._root) if image.is_relative_to(root)]
        folder = image.parent.relative_to(roots[0]) if roots else Path()
        stem = os.fsencode(image.stem)[:_MOST_STEM_BYTES].decode(errors="ignore")
        name = self._names.take(lambda number: str(folder / f"{stem}{number}{_ENDING}{suffix}"))
        return self.folder / name


def _check_holds_only_pictures(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise FeedlineError(f"draw={folder} is a file. Name a folder.")
    for path in list_images(folder) if folder.exists() else ():
        if not _is_picture(Path(path)):
            raise FeedlineError(
                f"draw={folder} holds images that feedline did not paint, such as {path}. "
                "Name another folder."
            )


def _is_picture(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return open_image(file).info.get("comment") in (_SIGNATURE, _SIGNATURE.encode())
    except (OSError, ValueError):
        return False


def painted(pixels: np.ndarray, marks: Marks, classes: Sequence[str]) -> Image.Image:
    """`pixels` are H x W x 3. The legend lies in a corner or, of a small image, to its right."""
    picture = Image.fromarray(pixels)
    size = max(min(picture.size) // _LINES_IN_AN_IMAGE, _LEAST_FONT_SIZE)
    legend: list[Entry] = [(str(line), None) for line in marks.lines]
    if marks.mask is not None:
        legend += _paint_mask(picture, marks.mask, classes)
    if marks.boxes:
        boxes = [_drawn(box, picture, classes) for box in marks.boxes]
        boxes[_MOST_CAPTIONS:] = [box._replace(caption="") for box in boxes[_MOST_CAPTIONS:]]
        picture = with_boxes(picture, boxes)
    if len(marks.boxes) > _MOST_CAPTIONS:
        counts = Counter(box.prediction for box in marks.boxes).most_common()
        legend += [(f"{name}: {count}", class_color(classes.index(name))) for name, count in counts]
    draw, radius = ImageDraw.Draw(picture), max(min(picture.size) / 60, 1.5)
    for number, (name, x, y) in enumerate(marks.points):
        box = (x - radius, y - radius, x + radius, y + radius)
        draw.ellipse(box, _color(number + 1), outline="black" if radius > 3 else None)
        legend.append((name, _color(number + 1)))
    if not legend:
        return picture
    may_cover = not (marks.points or marks.boxes) and marks.mask is None
    return _with_legend(picture, legend, size, may_cover=may_cover)


def _drawn(box: FoundBox, picture: Image.Image, classes: Sequence[str]) -> DrawnBox:
    shares = np.array(box[2:]) / (picture.size * 2)
    color = class_color(classes.index(box.prediction))
    return DrawnBox(shares.tolist(), color, f"{box.prediction} {box.score:.2f}")


def _paint_mask(picture: Image.Image, mask: np.ndarray, classes: Sequence[str]) -> list[Entry]:
    """The first class, which is usually the background, is left as it is."""
    colors = PALETTE[np.where(mask > 0, (mask - 1) % (len(PALETTE) - 1) + 1, 0)]
    opacity = np.where(mask > 0, round(255 * _MASK_OPACITY), 0).astype(np.uint8)
    picture.paste(Image.fromarray(colors), mask=Image.fromarray(opacity))
    shares = np.bincount(mask.reshape(-1)) / mask.size
    return [
        (f"{classes[label]}: {shares[label]:.1%}", _color(label) if label else None)
        for label in np.argsort(-shares, kind="stable").tolist()
        if shares[label]
    ]


def _color(number: int) -> Color:
    return tuple(PALETTE[(number - 1) % (len(PALETTE) - 1) + 1].tolist())


def _with_legend(
    picture: Image.Image, entries: list[Entry], size: int, *, may_cover: bool
) -> Image.Image:
    """A legend never covers points, boxes or a mask."""
    if len(entries) > _MOST_LEGEND_LINES:
        further = f"and {len(entries) - _MOST_LEGEND_LINES + 1} more"
        entries = [*entries[: _MOST_LEGEND_LINES - 1], (further, None)]
    font, gap, line_height = system_font(size), size // 2, round(1.3 * size)
    texts = [" ".join(text.split())[:_MOST_LEGEND_CHARACTERS] for text, _ in entries]
    indent = gap + (line_height if any(color for _, color in entries) else 0)
    width = indent + round(max(map(font.getlength, texts), default=0)) + gap
    legend = Image.new("RGB", (width, 2 * gap + line_height * len(entries)), (30, 30, 30))
    draw = ImageDraw.Draw(legend)
    for number, (text, (_, color)) in enumerate(zip(texts, entries, strict=True)):
        middle = gap + (number + 0.5) * line_height
        if color:
            draw.rectangle((gap, middle - 0.4 * size, gap + 0.8 * size, middle + 0.4 * size), color)
        draw.text((indent, middle), text, "white", font, anchor="lm")
    fits = legend.width <= picture.width and legend.height <= picture.height
    hidden = legend.width * legend.height / (picture.width * picture.height)
    if may_cover and fits and hidden <= _MOST_HIDDEN:
        picture.paste(legend)
        return picture
    canvas_size = (picture.width + legend.width, max(picture.height, legend.height))
    canvas = Image.new("RGB", canvas_size, (30, 30, 30))
    canvas.paste(picture)
    canvas.paste(legend, (picture.width, 0))
    return canvas
