"""Images whose masks are drawn from their objects' shapes when they are read."""

import io
import os
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
from PIL import Image

from feedline.config.schema import DatasetConfig
from feedline.data.fields.image.decoding import Decoder
from feedline.data.fields.image.raw.base import turned_upright, upright_size
from feedline.data.formats.images.source import ImageFiles
from feedline.data.formats.layouts.boxes.coco.contents import CocoFile
from feedline.data.formats.layouts.boxes.coco.shapes import covered_pixels
from feedline.data.source import Chunk, Field
from feedline.data.targets.mask_values.reading import VALUES
from feedline.errors import DamagedSample, FeedlineError, listing

_BACKGROUND = "background"
#: A mask with this value is not scored there, unless the user says otherwise.
_IGNORED = 255
_GREY_PALETTE = np.arange(256, dtype=np.uint8).repeat(3).tobytes()
#: A larger mask is compressed, since many of them wait to be decoded together.
_MOST_PLAIN_PIXELS = 2**20


def mask_values(names: Sequence[str], trained: Mapping[str, int] | None) -> dict[str, int]:
    """Each class's value in the masks. For a trained run, it is the one that the run has learnt."""
    backgrounds = {name: 0 for name in names if name.strip("_").casefold() == _BACKGROUND}
    objects = [name for name in names if name not in backgrounds]
    if trained:
        known = {name: value for name, value in trained.items() if value < VALUES}
        if unknown := [name for name in objects if name not in known]:
            raise FeedlineError(
                f"The run was not trained on masks with a value for {listing(unknown)}. "
                f"It knows {listing(list(trained))}."
            )
        return backgrounds | {name: known[name] for name in objects}
    # Without a palette, values below 256 could be taken for the greys of smoothed edges.
    first = 1 if len(objects) < _IGNORED else _IGNORED + 1
    if first + len(objects) > VALUES:
        raise FeedlineError(f"Masks cannot hold {len(objects):,} classes.")
    return backgrounds | {name: value for value, name in enumerate(objects, first)}


class ImagesWithShapes(ImageFiles):
    def __init__(
        self,
        images: Sequence[str],
        file: CocoFile,
        value_of: Mapping[str, int],
        config: DatasetConfig,
        *,
        notes: Sequence[str],
        columns: Mapping[str, pa.Array],
        part_column: str | None,
    ) -> None:
        if len(file.spans) and not len(file.shapes):
            raise FeedlineError(
                f"No annotation in {file.path} has a segmentation, so there are no masks to make. "
                "Export it with polygons, or leave out dataset.task to train on its boxes."
            )
        super().__init__(images, None, notes=notes, columns=columns, part_column=part_column)
        self._label_file, self._max_pixels = file.path, config.max_pixels
        self._sizes, self._bounds, self._is_crowd = file.sizes, file.bounds, file.is_crowd
        self._spans, self._shapes = file.spans, file.shapes
        values = [value_of.get(name, 0) for name in file.category_names]
        self._values = np.array(values, np.uint16)[file.categories]
        name_of = {value: name for name, value in value_of.items()} | {0: _BACKGROUND}
        names = tuple(name_of.get(value, str(value)) for value in range(max(name_of) + 1))
        self._type = np.uint8 if len(names) <= 256 else np.uint16
        self.fields = [*self.fields, Field("mask", "mask", "target", names)]

    @property
    def files(self) -> Iterator[str | os.PathLike]:  # type: ignore[override]
        yield self._label_file
        yield from super().files

    def read(self, positions: np.ndarray) -> Chunk:
        masks = [_as_image(self._upright_mask(position)) for position in positions.tolist()]
        return {**super().read(positions), "mask": masks}

    def _mask(self, position: int, height: int, width: int) -> np.ndarray:
        """Crowds lie below all single objects, and small objects above large ones."""
        objects = range(self._bounds[position], self._bounds[position + 1])

        def pixels(index: int) -> np.ndarray:
            start, end = self._spans[index]
            try:
                if start == end:
                    raise ValueError("it has no segmentation, and would be learnt as background")
                return covered_pixels(self._shapes[start:end].tobytes(), height, width)
            except ValueError as error:
                raise DamagedSample(
                    f"{self.locate(position)}, object {index - objects.start + 1} "
                    f"in {self._label_file.name}: {error}."
                ) from None

        mask = np.zeros(height * width, self._type)
        # Each pixel notes the rank of its object, so no object's pixels are kept for a sort.
        ranks = np.full(height * width, np.iinfo(np.uint32).max, np.uint32)
        for index in objects:
            covered = pixels(index)
            rank = len(covered) + (2**31 if self._is_crowd[index] else 0)
            on_top = covered[ranks[covered] >= rank]
            mask[on_top], ranks[on_top] = self._values[index], rank
        return np.ascontiguousarray(mask.reshape(width, height).T)

    def _upright_mask(self, position: int) -> np.ndarray:
        """Shapes are on the upright photo, unless the file's size fits only the stored pixels."""
        path = self.locate(position)
        decoder = Decoder(None, self._max_pixels)
        size, orientation = decoder.with_image(
            path, lambda image: ((image.height, image.width), image.orientation)
        )
        labelled = tuple(self._sizes[position].tolist())
        has_objects = self._bounds[position] < self._bounds[position + 1]
        if labelled == size or 0 in labelled or not has_objects:
            return self._mask(position, *size)
        if labelled != upright_size(*size, orientation):
            raise DamagedSample(
                f"{path} is {size[1]} wide and {size[0]} high, but {self._label_file.name} says "
                f"{labelled[1]} and {labelled[0]}. Use the image that was labelled, or correct "
                "the size."
            )
        return turned_upright(self._mask(position, *labelled), orientation)


def _as_image(mask: np.ndarray) -> Image.Image | bytes:
    """With a palette, every value is taken as a class, however thin its object is."""
    image = Image.fromarray(mask)
    if mask.dtype == np.uint8:
        image.putpalette(_GREY_PALETTE)
    if mask.size <= _MOST_PLAIN_PIXELS:
        return image
    encoded = io.BytesIO()
    image.save(encoded, "PNG", compress_level=1)
    return encoded.getvalue()
