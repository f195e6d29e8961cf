"""Stored images as a batch: cropped and flipped in a worker, normalised on the device."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from feedline.config.schema import Config
from feedline.data.columns.rows import Column, Locate, Rows
from feedline.data.fields.array import stack
from feedline.data.fields.base import (
    ModelInput,
    State,
)
from feedline.data.fields.explained import ExplainContext, ExplainedInput
from feedline.data.fields.extras import AuditContext
from feedline.data.fields.heat_maps import WHOLE, Box, ExplainedPicture
from feedline.data.fields.image.augmentation.augment import Augment
from feedline.data.fields.image.augmentation.colors import random_erase, recolor
from feedline.data.fields.image.augmentation.defaults import THUMBNAIL_SIDE
from feedline.data.fields.image.augmentation.placement import (
    FixedTransformPlacement,
    Placement,
    RandomTransformPlacement,
)
from feedline.data.fields.image.augmentation.preprocessing import after_transforms
from feedline.data.fields.image.columns import ImageColumn
from feedline.data.fields.image.decoding import (
    ORIGINALS,
    Original,
    with_channels,
)
from feedline.data.fields.image.extras import ImageAudit
from feedline.data.fields.image.settings import ImageSettings
from feedline.data.fields.image.values import missing, normalising
from feedline.data.fields.image.values.format import WHITE
from feedline.data.fields.image.values.value_range import ValueRange
from feedline.data.spec import InputSpec
from feedline.runtime.randomness import key
from feedline.runtime.transfer import Buffers

#: The name of a column ends so if it has images that went through a transform with their target.
_TRANSFORMED = ".transformed"


class ImageInput(ModelInput):
    has_pixels = True

    def __init__(
        self,
        column: str,
        spec: InputSpec,
        state: State,
        settings: ImageSettings,
        image: ImageColumn,
        count: missing.MissingCount | None,
        *,
        as_bytes: bool,
    ) -> None:
        super().__init__(column, spec, state)
        self._image, self._count = image, count
        self._settings, self._as_bytes = settings, as_bytes
        self._unaugmented = settings.augment.for_validation()
        self._range = ValueRange.from_state(state.get("range"))
        self._pixel_buffers, self._float_buffers = Buffers(), Buffers()
        mean, std = np.array(state["mean"]), np.array(state["std"])
        # The mean colour is zero once it is normalised, like a convolution's padding.
        self._fill = WHITE * mean
        self._scale = torch.tensor(1 / (255 * std), dtype=torch.float32).view(-1, 1, 1)
        self._offset = torch.tensor(mean / std, dtype=torch.float32).view(-1, 1, 1)
        self.is_uniform = not settings.keeps_size
        is_augmented = settings.augment != self._unaugmented
        self.varies_by_epoch = is_augmented or settings.random_transform is not None
        self.runs_user_code = settings.has_transform
        is_resampled = settings.is_resized or settings.augment.crop < 1 or settings.augment.warps
        self.is_costly = is_resampled or settings.has_transform
        self.prefers_threads = max(settings.size) > THUMBNAIL_SIDE

    def _own_seed(self, seed: int | None) -> int | None:
        """Each image of a sample has its own crop and flip. The first keeps the epoch's seed."""
        if seed is None or not (self._image.place and self._image.has_own_draws):
            return seed
        return key(seed, "image", self._image.place)

    def _augment(self, seed: int | None) -> Augment:
        return self._unaugmented if seed is None else self._settings.augment

    def assemble(self, rows: Rows, seed: int | None, locate: Locate) -> np.ndarray:
        """N x H x W x C pixels. If samples may lack the image, a last band says which have it."""
        seed = self._own_seed(seed)
        if not self._image.is_optional:
            return self._pixels(rows, seed, locate)
        is_present = are_present(rows, self.column)
        if is_present.any():
            own = {name: rows.columns[name] for name in (self.column, self.column + ORIGINALS)}
            pixels = self._pixels(Rows(rows.ids, own).only(is_present), seed, locate)
        else:
            shape = (0, *self._settings.size, self._settings.channels)
            pixels = np.empty(shape, np.float32 if self._range else np.uint8)
        return missing.with_presence_band(pixels, is_present)

    def _pixels(self, rows: Rows, seed: int | None, locate: Locate) -> np.ndarray:
        """After all that moves them."""
        if self.column + _TRANSFORMED in rows.columns:
            images = _with_channels(rows.columns[self.column + _TRANSFORMED], self._settings)
        else:
            images = scaled(rows, self.column, self._range)
            images = transformed(images, rows.ids, self._settings, seed)
        size = self._settings.size
        if self._settings.keeps_size:
            remedy = "Set dataset.image_size to a size, or give a loader.collate_fn."
            images = stack(images, rows.ids, locate, self.spec.name, remedy)
            size = images.shape[1:3]
        augment = self._augment(seed)
        return augment.crop_shift_flip(
            images, size, rows.ids, key(seed), fill=self._fill, empty=self._pixel_buffers.empty
        )

    def finish(self, batch: torch.Tensor, ids: np.ndarray, seed: int | None) -> torch.Tensor:
        """N x C x H x W floats. A missing image is all zeros, and no other is."""
        seed = self._own_seed(seed)
        if not self._image.is_optional:
            return self._normalised(batch, ids, seed)
        pixels, is_present = missing.without_presence_band(batch)
        images = self._normalised(pixels, ids, seed)
        return images if self._as_bytes else missing.zero_only_missing(images, is_present)

    def _normalised(self, batch: torch.Tensor, ids: np.ndarray, seed: int | None) -> torch.Tensor:
        """Recoloured, normalised and erased."""
        images, augment = batch.permute(0, 3, 1, 2), self._augment(seed)
        if self._as_bytes:
            return images.round().clamp(0, 255).byte() if images.is_floating_point() else images
        if images.is_cpu:
            floats = torch.from_numpy(self._float_buffers.empty(images.shape, np.float32))
            if not augment.color and normalising.is_worth_looking_up(batch):
                normalising.look_up(batch.numpy(), self._scale, self._offset, floats.numpy())
                return _erased(floats, augment, ids, seed)
            images = floats.copy_(images)
        else:
            images = images.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
        if augment.color:
            images = recolor(images, augment.color, ids, key(seed))
        if self._scale.device != batch.device:
            self._scale, self._offset = self._scale.to(batch.device), self._offset.to(batch.device)
        images.mul_(self._scale).sub_(self._offset)
        return _erased(images, augment, ids, seed)

    def placement(self, rows: Rows, seed: int | None) -> Placement:
        """How `assemble` moves these images, for a target that must follow."""
        settings, images = self._settings, rows.columns[self.column]
        random = None if seed is None else settings.random_transform
        if settings.fixed_transform or random:
            fixed, images = [settings.fixed_transform], scaled(rows, self.column, self._range)
            images = after_transforms(fixed, images, rows.ids, settings.source_channels, seed)
        size = images[0].shape[:2] if settings.keeps_size else settings.size
        original_sizes = rows.columns[self.column + ORIGINALS][:, :2]
        moves = self._augment(seed), images, original_sizes, size, rows.ids, key(seed)
        if random:
            return RandomTransformPlacement(*moves, random, settings.keeps_size)
        return FixedTransformPlacement(*moves) if settings.fixed_transform else Placement(*moves)

    def as_placed(self, rows: Rows, placement: Placement) -> Rows:
        """The rows for `assemble`, which must not run a transform that the target has followed."""
        images = placement.transformed_images()
        if images is None:
            return rows
        return Rows(rows.ids, rows.columns | {self.column + _TRANSFORMED: images}, rows.damaged)

    def resident_bytes(self) -> int | None:
        if self.is_costly or not self.is_uniform:
            return None
        channels, height, width = self.spec.shape
        return (channels + self._image.is_optional) * height * width * (4 if self._range else 1)

    def augment_resident(
        self, batch: torch.Tensor, ids: np.ndarray, seed: int | None
    ) -> torch.Tensor:
        return self._augment(seed).shift_flip_on_device(batch, ids, key(self._own_seed(seed)))

    def draw(self, batch: Any) -> list[np.ndarray]:
        # A collate_fn may have made something else of the images.
        is_batch = isinstance(batch, torch.Tensor) and batch.ndim == 4
        if not is_batch or batch.shape[1] != self.spec.shape[0]:
            return []
        pixels = (batch.cpu() + self._offset.cpu()) / self._scale.cpu() / 255
        shown_bands = 3 if pixels.shape[1] >= 3 else 1
        return list(pixels[:, :shown_bands].clamp(0, 1).numpy())

    def viewable(self, rows: Rows) -> Column:
        images = scaled(rows, self.column, self._range)
        if self._range:
            images = [np.rint(image).clip(0, WHITE).astype(np.uint8) for image in images]
        shown = [image if image.shape[2] == 1 else with_channels(image, 3) for image in images]
        for row in np.flatnonzero(~are_present(rows, self.column)):
            shown[row] = missing.shown_stand_in()
        return shown

    def describe(self) -> list[tuple[str, str]]:
        return self._image.describe(self.state, self._count)

    def settled(self, config: Config) -> Config:
        return self._image.settled(config, self.state)

    def content(self, rows: Rows) -> list[Column]:
        """Two sizes of one picture may shrink to the same pixels, so the size counts too."""
        return [rows.columns[self.column], rows.columns[self.column + ORIGINALS][:, :2]]

    def audit(self, context: AuditContext) -> ImageAudit:
        return ImageAudit(self.column)

    def explained(self, context: ExplainContext) -> ExplainedInput:
        return _ExplainedImage(self, is_transformed=self._settings.fixed_transform is not None)


class _ExplainedImage(ExplainedPicture):
    def __init__(self, image: ImageInput, *, is_transformed: bool) -> None:
        super().__init__(image.spec)
        self._image, self._is_transformed = image, is_transformed

    def picture(self, row: Rows, sample: torch.Tensor) -> tuple[np.ndarray, Box]:
        if self._is_transformed:
            # Nothing tells where the user's transform moves a pixel, so its result is shown.
            (drawn,) = self._image.draw(sample[None])
            return np.rint(255 * drawn).astype(np.uint8).transpose(1, 2, 0), WHOLE
        if not are_present(row, self._image.column)[0]:
            return missing.shown_stand_in(), WHOLE
        # The crop follows from where the original's corners land in the model's input.
        placement = self._image.placement(row, None)
        height, width = placement.original_sizes[0]
        corners, _ = placement.place_points(np.array([[[0, 0], [width, height]]]) - 0.5)
        first, last = corners[0] + 0.5
        left, top = -first / (last - first)
        right, bottom = (placement.size[::-1] - first) / (last - first)
        return self._image.viewable(row)[0], (top, left, bottom, right)


def _erased(
    images: torch.Tensor, augment: Augment, ids: np.ndarray, seed: int | None
) -> torch.Tensor:
    return random_erase(images, augment.erase, ids, key(seed)) if augment.erase else images


def are_present(rows: Rows, column: str) -> np.ndarray:
    return missing.are_present(rows.columns[column + ORIGINALS])


def with_depths(rows: Rows, column: str) -> Iterator[tuple[np.ndarray, bool]]:
    """Each image, and whether its original has more than 8 bits."""
    are_deep = rows.columns[column + ORIGINALS][:, Original._fields.index("is_deep")]
    return zip(rows.columns[column], are_deep.tolist(), strict=True)


def scaled(rows: Rows, column: str, value_range: ValueRange | None) -> Column:
    """The images with black at 0 and white at 255, where those of 8 bits have them already."""
    if value_range is None:
        return rows.columns[column]
    return [
        value_range.scaled(image) if is_deep else image.astype(np.float32)
        for image, is_deep in with_depths(rows, column)
    ]


def transformed(
    images: Column, ids: np.ndarray, settings: ImageSettings, seed: int | None
) -> Column:
    """The images after the user's transforms, with the channels that the model takes."""
    transforms = [settings.fixed_transform]
    if seed is not None:
        transforms.append(settings.random_transform)
    if any(transforms):
        images = after_transforms(transforms, images, ids, settings.source_channels, seed)
    return _with_channels(images, settings)


def _with_channels(images: Column, settings: ImageSettings) -> Column:
    if isinstance(images, np.ndarray) and images.shape[3] == settings.channels:
        return images
    return [with_channels(image, settings.channels) for image in images]
