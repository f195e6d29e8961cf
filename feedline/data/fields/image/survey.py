"""Chooses the `PixelFormat` from a sample of the images. Only those with alpha are decoded."""

import logging
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from feedline.data.columns.rows import damage_error
from feedline.data.fields.image.decoding import Decoder, ImageValue, Shape, name_of
from feedline.data.fields.image.raw.base import Alpha, Header, RawImage
from feedline.data.fields.image.values import transparency
from feedline.data.fields.image.values.format import PixelFormat, depth_of
from feedline.errors import DamagedSample
from feedline.files.system import read_ahead
from feedline.runtime.randomness import key, shuffled_order

log = logging.getLogger(__name__)
#: So many images with alpha are decoded, or fewer if they are large.
_MOST_DECODED, _FEWEST_DECODED, _MOST_DECODED_PIXELS = 128, 8, 2**23
#: Of a larger one, a grid of pixels with about this side is kept.
_KEPT_SIDE = 512


@dataclass(frozen=True)
class Survey:
    format: PixelFormat
    #: The examples that can be opened.
    values: list[ImageValue]
    headers: list[Header]

    @classmethod
    def of(cls, values: Sequence[ImageValue], form: PixelFormat, max_pixels: int) -> Self:
        """With a format that is settled already."""
        decoder, opened, headers, damaged = Decoder.of(form, max_pixels), [], [], {}
        for index, value in enumerate(read_ahead(values)):
            try:
                headers.append(decoder.with_image(value, RawImage.header))
                opened.append(value)
            except DamagedSample as error:
                damaged[index] = str(error)
        if not headers:
            raise damage_error(damaged)
        return cls(form, opened, headers)

    @property
    def shapes(self) -> list[Shape]:
        """Of each example as it is decoded, before it is shrunk."""
        bands = self.format.bands
        return [
            (header.height, header.width, bands or (3 if header.color_bands >= 3 else 1))
            for header in self.headers
        ]


def survey(
    values: Sequence[ImageValue], max_pixels: int, *, asked: int | None, required: int | None
) -> Survey:
    """`asked` are the user's channels, and `required` those of the model or of a transform."""
    channels = asked or required
    surveyed = Survey.of(values, PixelFormat(stacks_pages=True), max_pixels)
    page_counts = {header.bands if header.is_stack else 1 for header in surveyed.headers}
    if page_counts == {1}:
        surveyed = replace(surveyed, format=PixelFormat())
    elif len(page_counts) > 1 or channels not in (None, *page_counts):
        surveyed = Survey.of(values, PixelFormat(), max_pixels)
    headers = surveyed.headers
    form = _with_depth(surveyed.format, headers)
    usual_bands = Counter(header.color_bands for header in headers).most_common(1)[0][0]
    has_usual_colors = usual_bands in (1, 3)
    if channels not in (None, 1, 3):
        form = replace(form, bands=channels, adds_alpha=has_usual_colors and channels in (2, 4))
    elif channels != 3 and not has_usual_colors:
        form = replace(form, bands=channels or usual_bands)
    elif any(header.alpha is not Alpha.NONE for header in headers):
        surveyed = replace(surveyed, format=form)
        form = _with_alpha(surveyed, max_pixels, may_keep=channels is None, warns=not asked)
    return replace(surveyed, format=form)


def _with_depth(form: PixelFormat, headers: Sequence[Header]) -> PixelFormat:
    deep_types = [header.dtype for header in headers if header.dtype != np.uint8]
    if not deep_types:
        return form
    # float32 would lose the last digits of a 32-bit integer.
    dtype = np.result_type(np.float32, *set(deep_types))
    depth = Counter(map(depth_of, deep_types)).most_common(1)[0][0]
    return replace(form, dtype=dtype.name, depth=depth)


def _with_alpha(surveyed: Survey, max_pixels: int, *, may_keep: bool, warns: bool) -> PixelFormat:
    """A last band that is a measurement is kept. Any other decides the background."""
    form, examples = surveyed.format, zip(surveyed.values, surveyed.headers, strict=True)
    with_alpha = [(value, header) for value, header in examples if header.alpha is not Alpha.NONE]
    images = _decoded(with_alpha, Decoder.of(form, max_pixels))
    if not images:
        return form
    first, bands = with_alpha[0][0], with_alpha[0][1].bands
    is_doubtful = all(header.alpha is Alpha.DOUBTFUL for _, header in with_alpha)
    is_in_most = 2 * sum(header.bands == bands for _, header in with_alpha) > len(surveyed.values)
    is_measurement = is_in_most and transparency.is_mostly_partial(images)
    if is_measurement and is_doubtful:
        if warns and not may_keep:
            log.warning(
                f"{name_of(first)} has {bands} bands, and the last is left out, as the model or a "
                "transform requires. See dataset.channels."
            )
        return replace(form, bands=bands if may_keep else bands - 1)
    background = transparency.best_background(images)
    mixes_bands = is_measurement and any(map(transparency.has_both_colors_and_alpha, images))
    if warns and (mixes_bands or (is_doubtful and any(map(transparency.covers_colors, images)))):
        log.warning(
            f"The last of the {bands} bands of {name_of(first)} is taken for alpha, so the images "
            f"are laid over {transparency.BACKGROUNDS[background]}. If it is data, "
            f"dataset.channels={bands} keeps it. dataset.channels={bands - 1} ends this warning."
        )
    return replace(form, background=background)


def _decoded(examples: Sequence[tuple[ImageValue, Header]], decoder: Decoder) -> list[np.ndarray]:
    """A few, in a shuffled order so that they come from all classes."""
    images: list[np.ndarray] = []
    pixels = 0
    for index in shuffled_order(key("alpha"), np.arange(len(examples)))[:_MOST_DECODED]:
        value, header = examples[index]
        step = max(header.height, header.width) // _KEPT_SIDE + 1
        with suppress(DamagedSample):
            values = decoder.with_image(value, lambda image: image.read())
            images.append(values[::step, ::step].copy())
        pixels += header.height * header.width
        if pixels > _MOST_DECODED_PIXELS and len(images) >= _FEWEST_DECODED:
            break
    return images
