"""From an image's own bands and depth to those of the data set. No loss goes unmentioned."""

import logging
from dataclasses import dataclass, field

import numpy as np

from feedline.data.columns.numbers import LARGEST
from feedline.data.fields.image.raw.base import Alpha, Header, RawImage
from feedline.data.fields.image.values import transparency
from feedline.data.fields.image.values.format import WHITE, PixelFormat, depth_of, white_of
from feedline.data.fields.image.values.value_range import ValueRange, extremes_of
from feedline.errors import counted

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Conversion:
    format: PixelFormat = field(default_factory=PixelFormat)
    #: A trained run's, to which new images are compared.
    trained_range: ValueRange | None = None
    #: Whether the user has set `dataset.channels`, and so needs no word about the other bands.
    has_chosen_bands: bool = False
    #: Whether the run is grey only because the images that were looked at are.
    assumes_grey: bool = False
    _warned: set[str] = field(default_factory=set, compare=False)

    def check(self, image: Header, name: str) -> None:
        """Warn of what the header shows will be lost."""
        form = self.format
        if image.has_frames:
            self._warn_once(
                "frames",
                f"{name} has several frames or pages, and only the first is used. Grey pages "
                "become channels if all files have as many, and dataset.channels allows it.",
            )
        if image.color_bands not in (1, 3) or (form.bands and image.color_bands > form.bands):
            kept = form.bands or _shown_bands(image.color_bands)
            if kept < image.color_bands and not self.has_chosen_bands:
                self._warn_once(
                    "bands",
                    f"{name} has {image.color_bands} bands, and only the first {kept} are used, as "
                    "the other images, the model or a transform require. See dataset.channels.",
                )
        if depth_of(image.dtype) != form.depth:
            self._warn_once(
                "depth",
                f"{name} holds {depth_of(image.dtype)}, and the run's images hold {form.depth}. "
                "Their brightness may not be comparable: save all at one depth.",
            )

    def pixels(self, image: RawImage, scale: float, name: str) -> np.ndarray:
        """H x W x C in the format's type. An image of more than 8 bits keeps its units."""
        form = self.format
        values = image.read_inks() if form.bands == 4 else image.read(scale)
        white = white_of(values)
        if form.bands:
            values = self._with_bands(values, form.bands)
        elif image.alpha is not Alpha.NONE:
            values = self._without_alpha(values, name)
        elif image.bands not in (1, 3):
            values = values[..., : _shown_bands(image.bands)]
        if self.assumes_grey and values.shape[2] == 3 and (values != values[..., :1]).any():
            self._warn_once(
                "colour",
                f"{name} is in colour, but becomes grey like the images that were looked at "
                "first. dataset.channels=3 keeps the colours.",
            )
        if not image.is_deep:
            return np.ascontiguousarray(values, form.dtype)
        return self._as_floats(values, name) if form.is_deep else _as_bytes(values, white)

    def _with_bands(self, values: np.ndarray, bands: int) -> np.ndarray:
        if self.format.adds_alpha and values.shape[2] < bands:
            if values.shape[2] in (1, 3):
                opaque = np.full_like(values[..., :1], white_of(values))
                values = np.concatenate([values, opaque], axis=2)
            if values.shape[2] < bands:
                values = values[..., [0, 0, 0, 1]]
        if values.shape[2] < bands:
            raise ValueError(
                f"it has {counted(values.shape[2], 'band')}, where the run takes {bands} "
                "(dataset.channels)"
            )
        return values[..., :bands]

    def _without_alpha(self, values: np.ndarray, name: str) -> np.ndarray:
        is_opaque = values[..., -1].min() >= white_of(values)
        if is_opaque or (not self.format.is_version_1 and transparency.has_unset_alpha(values)):
            return values[..., :-1]
        flat = transparency.laid_over(values, self.format.background)
        if transparency.is_erased(values, flat):
            self._warn_once(
                "alpha",
                f"{name} is a drawing on a transparent background, and vanishes on the "
                f"{transparency.BACKGROUNDS[self.format.background]} that suits the other images. "
                "In training, dataset.channels=4 keeps alpha as a channel.",
            )
        return flat

    def _as_floats(self, values: np.ndarray, name: str) -> np.ndarray:
        if values.dtype.kind == "f":
            # Maps mark a missing value with the lowest float.
            is_missing = ~(np.abs(values) < np.float32(LARGEST))
            if is_missing.any():
                values = np.where(is_missing, np.nan, values)
                self._warn_once(
                    "missing", f"{name} has missing values, such as NaN. They count as black."
                )
        trained = self.trained_range
        if trained and not trained.clips and trained.is_far_from(values):
            self._warn_once(
                "range",
                f"{name} has values from {ValueRange(*extremes_of(values)).describe()}, far "
                f"outside the range that the run was trained on, {trained.describe()}. They are "
                "scaled alike, but the model has seen none like them.",
            )
        return np.ascontiguousarray(values, self.format.dtype)

    def _warn_once(self, topic: str, message: str) -> None:
        if topic not in self._warned and not self.format.is_version_1:
            self._warned.add(topic)
            log.warning(message)


def _shown_bands(bands: int) -> int:
    return 3 if bands >= 3 else 1


def _as_bytes(values: np.ndarray, white: int) -> np.ndarray:
    """For a deep image among others of 8 bits, which have no range to offer it."""
    if not (values.min() >= 0 and values.max() <= white):
        raise ValueError(f"its values are outside 0 to {white}, and the run's images have 8 bits")
    return np.rint(values * (WHITE / white)).astype(np.uint8)
