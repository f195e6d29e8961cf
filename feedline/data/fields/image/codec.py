"""Images as an input: decoded and shrunk once, then cropped, augmented and normalised by batch."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch

from feedline.config.schema import Config
from feedline.data.columns.moments import Moments
from feedline.data.columns.rows import Column, Locate, Rows
from feedline.data.fields.array import stack
from feedline.data.fields.base import (
    EXAMPLE_SIDE,
    CodecContext,
    FieldCodec,
    FieldGroup,
    ModelInput,
    State,
    TargetFacts,
    TrainingRows,
)
from feedline.data.fields.explained import ExplainContext, ExplainedInput
from feedline.data.fields.extras import AuditContext, Codebook, ExportedInput
from feedline.data.fields.heat_maps import WHOLE, Box, ExplainedPicture
from feedline.data.fields.image.augment import Augment
from feedline.data.fields.image.columns import ImageColumn
from feedline.data.fields.image.decoding import (
    MODES,
    ORIGINALS,
    Decoder,
    Original,
    is_path,
    with_channels,
)
from feedline.data.fields.image.default_augment import THUMBNAIL_SIDE, suited_to_target
from feedline.data.fields.image.extras import ExportedImage, ImageAudit
from feedline.data.fields.image.placement import Placement
from feedline.data.fields.image.settings import ImageSettings, PerChannel, choose_settings
from feedline.data.fields.image.values import missing
from feedline.data.fields.image.values.format import WHITE
from feedline.data.fields.image.values.value_range import ValueRange
from feedline.data.source import Field
from feedline.data.spec import InputSpec
from feedline.errors import DamagedSample, FeedlineError
from feedline.runtime.randomness import PrivateRandom, key, seed_globals
from feedline.runtime.transfer import Buffers

_MEASURED_IMAGES = 512
_MEASURED_VALUES_PER_IMAGE = 4096
#: The least deviation, and the decimals that statistics keep. Deep images may vary far less.
_LEAST_STD, _DECIMALS = 0.01, 4
_LEAST_DEEP_STD, _DEEP_DECIMALS = 1e-5, 9
#: The pixels that an image is assumed to have if it is not shrunk.
_PIXELS_OF_AN_ORIGINAL = 2**19
#: Where few samples have the image, up to so many are looked through for the statistics.
_MOST_SEARCHED = 16 * _MEASURED_IMAGES


class ImageCodec(FieldCodec):
    integers_are_indices = False
    has_pixels = True

    def __init__(
        self, group: FieldGroup, context: CodecContext, image: ImageColumn, decoder: Decoder
    ) -> None:
        super().__init__(group, context)
        settings = image.settings
        self._image, self._settings = image, settings
        self.decoder, self._as_bytes = decoder, context.as_bytes
        self._config = context.config
        self.is_costly = settings.is_resized
        height, width = settings.size
        self.decoded_size = height * width if settings.cover else _PIXELS_OF_AN_ORIGINAL
        self.decoded_size *= max(settings.channels // 3, 1)

    @classmethod
    def for_groups(cls, groups: Sequence[FieldGroup], context: CodecContext) -> list[Self]:
        dataset = context.config.dataset
        is_optional = context.has_several_inputs and not context.has_spatial_target
        all_settings = [
            choose_settings(group, context, is_optional=is_optional) for group in groups
        ]
        names = [group.fields[0].name for group in groups]
        are_independent = dataset.reading_version >= 3
        covers = [settings.cover for settings in all_settings]
        if not are_independent:
            # Older runs shrink all images of a sample alike, for the one with the most rows.
            covers = [max(filter(None, covers)) if all(covers) else None] * len(covers)
        codecs = []
        for place, group in enumerate(groups):
            image = ImageColumn(names, all_settings, place, is_optional, are_independent)
            decoder = Decoder(covers[place], dataset.max_pixels, image.settings.conversion)
            codecs.append(cls(group, context, image, decoder))
        return codecs

    @classmethod
    def example(cls, count: int, random: np.random.Generator) -> dict[Field, Column]:
        shape = (count, EXAMPLE_SIDE, EXAMPLE_SIDE, 3)
        return {Field("image", "image"): random.integers(0, 256, shape, np.uint8)}

    def decode(self, rows: Rows, locate: Locate) -> Rows:
        """The rows with their pixels, and with each original's size and mode beside them."""
        values, damaged = rows.columns[self.column], dict(rows.damaged)
        originals = np.zeros((len(rows), len(Original._fields)), np.int32)
        images: Column
        if isinstance(values, np.ndarray) and self.decoder.needs_nothing(values):
            images = values.reshape(*values.shape[:3], -1)
            _, height, width, channels = images.shape
            mode = {1: "L", 3: "RGB"}.get(channels, "other")
            originals[:] = Original(height, width, MODES.index(mode))
        else:
            images = [None] * len(rows)
            for row, value in enumerate(values):
                if value is None and self._image.is_optional:
                    images[row] = missing.stored_stand_in(self.decoder.conversion.format)
                    continue
                try:
                    images[row], originals[row] = self.decoder.decode(value)
                except DamagedSample as error:
                    position = int(rows.ids[row])
                    # A message about a file names that file already.
                    place = "" if is_path(value) else f"{locate(position)}: "
                    damaged[position] = f"{place}{error}"
        decoded = {self.column: images, self.column + ORIGINALS: originals}
        return Rows(rows.ids, rows.columns | decoded, damaged)

    def store_key(self) -> object:
        decoder = self.decoder
        return [decoder.cover, decoder.max_pixels, decoder.conversion.format.state()]

    def new_codebook(self, state: State | None) -> missing.MissingCount | None:
        if not self._image.is_optional:
            return None
        return missing.MissingCount(self.column, self.column + ORIGINALS, state)

    def fit(self, training_rows: TrainingRows, codebook: Codebook | None) -> State:
        if isinstance(codebook, missing.MissingCount) and codebook.missing:
            training_rows = partial(self._rows_with_image, training_rows, codebook)
        mean, std = self._settings.mean, self._settings.std
        value_range = self._value_range(training_rows)
        if mean is None or std is None:
            moments = self._measure(training_rows, value_range)
            least_std = _LEAST_DEEP_STD if value_range else _LEAST_STD
            decimals = _DEEP_DECIMALS if value_range else _DECIMALS
            if mean is None:
                mean = (moments.mean / 255).round(decimals).tolist()
            if std is None:
                std = np.maximum(moments.std / 255, least_std).round(decimals).tolist()
        return {
            "mean": self._for_each_channel("mean", mean),
            "std": self._for_each_channel("std", std),
            "range": asdict(value_range) if value_range else None,
            **self._settings.state(),
        } | self._size_of_a_missing_image()

    def _size_of_a_missing_image(self) -> State:
        """With `dataset.image_size=original`, new data may have no image that shows the size."""
        is_open = self._image.is_optional and self._settings.keeps_size
        return {"size_if_missing": list(self._settings.size)} if is_open else {}

    def _rows_with_image(
        self, training_rows: TrainingRows, count: missing.MissingCount, most: int | None
    ) -> Iterator[Rows]:
        """More are drawn, so that about `most` are left."""
        present = max(count.samples - count.missing, 1)
        drawn = most and min(most * count.samples // present, _MOST_SEARCHED)
        has_any = False
        for rows in training_rows(drawn):
            if len(with_image := rows.only(_are_present(rows, self.column))):
                has_any = True
                yield with_image
        if not has_any:
            raise FeedlineError(
                f"The training samples have no image in {self.name}, or hardly any. "
                f"Leave the column out: dataset.drop={self.name}"
            )

    def suited_to(self, state: State, target: TargetFacts) -> State:
        if self._config.dataset.reads_as_version_1 or self._settings.random_transform:
            return state
        augment, reason = suited_to_target(self._settings.augment, self._config.augment, target)
        return state | {"augment": asdict(augment), "why_no_crop_or_flip": reason}

    def _value_range(self, training_rows: TrainingRows) -> ValueRange | None:
        """None for images of 8 bits."""
        form, asked = self._settings.conversion.format, self._config.dataset.pixel_range
        if asked == "auto" and not form.is_deep:
            return None
        if asked == "auto":
            images = (
                image
                for rows in training_rows(_MEASURED_IMAGES)
                for image, is_deep in _with_depths(rows, self.column)
                if is_deep
            )
            return ValueRange.measured(images, are_floats=form.holds_floats)
        if not (form.is_deep and asked[0] < asked[1]):
            raise FeedlineError(
                "dataset.pixel_range is for images of more than 8 bits, and needs a lower and "
                "then a higher value."
            )
        return ValueRange(asked[0], asked[1], clips=True)

    def _measure(self, training_rows: TrainingRows, value_range: ValueRange | None) -> Moments:
        """Of the pixels as validation sees them."""
        settings, moments = self._settings, Moments()
        unaugmented = settings.augment.for_validation()
        for rows in training_rows(_MEASURED_IMAGES):
            images = _transformed(_scaled(rows, self.column, value_range), rows.ids, settings, None)
            batch = unaugmented.crop_shift_flip(images, settings.size, rows.ids, key(None))
            step = 1 + batch[0].size // _MEASURED_VALUES_PER_IMAGE
            moments.add(batch.reshape(-1, settings.channels)[::step])
        return moments

    def _for_each_channel(self, name: str, values: PerChannel) -> list[float]:
        array, channels = np.asarray(values), self._settings.channels
        if array.size not in (1, channels):
            raise FeedlineError(
                f"dataset.{name} has {array.size} values, but the images have "
                f"{channels} channels. Give one value, or set dataset.channels."
            )
        return np.broadcast_to(array, channels).tolist()

    def model_input(self, state: State, codebook: Codebook | None) -> "ImageInput":
        settings = replace(self._settings, augment=Augment(**state["augment"]))
        if self._as_bytes and (settings.augment.color or settings.augment.erase):
            raise FeedlineError("uint8=True needs augment.color=0 and augment.erase=0.")
        spec = InputSpec(self.name, "image", (settings.channels, *settings.size))
        count = codebook if isinstance(codebook, missing.MissingCount) else None
        return ImageInput(
            self.column, spec, state, settings, self._image, count, as_bytes=self._as_bytes
        )

    @classmethod
    def exported(cls, spec: InputSpec, state: State) -> ExportedInput:
        return ExportedImage(spec, state)


class ImageInput(ModelInput):
    has_pixels = True
    needs_deep_model = True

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
        self._scale = torch.tensor(1 / (255 * std), dtype=torch.float32).view(-1, 1, 1)
        self._offset = torch.tensor(mean / std, dtype=torch.float32).view(-1, 1, 1)
        self.is_uniform = not settings.keeps_size
        is_augmented = settings.augment != self._unaugmented
        self.varies_by_epoch = is_augmented or settings.random_transform is not None
        self.runs_user_code = settings.has_transform
        self.is_costly = settings.is_resized or settings.has_transform or settings.augment.crop < 1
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
        is_present = _are_present(rows, self.column)
        if is_present.any():
            own = {name: rows.columns[name] for name in (self.column, self.column + ORIGINALS)}
            pixels = self._pixels(Rows(rows.ids, own).only(is_present), seed, locate)
        else:
            shape = (0, *self._settings.size, self._settings.channels)
            pixels = np.empty(shape, np.float32 if self._range else np.uint8)
        return missing.with_presence_band(pixels, is_present)

    def _pixels(self, rows: Rows, seed: int | None, locate: Locate) -> np.ndarray:
        """Cropped, shifted and flipped."""
        images = _scaled(rows, self.column, self._range)
        images = _transformed(images, rows.ids, self._settings, seed)
        size = self._settings.size
        if self._settings.keeps_size:
            remedy = "Set dataset.image_size to a size, or give a loader.collate_fn."
            images = stack(images, rows.ids, locate, self.spec.name, remedy)
            size = images.shape[1:3]
        augment = self._augment(seed)
        return augment.crop_shift_flip(
            images, size, rows.ids, key(seed), empty=self._pixel_buffers.empty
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
            images = floats.copy_(images)
        else:
            images = images.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
        if augment.color:
            images = augment.recolor(images, ids, key(seed))
        if self._scale.device != batch.device:
            self._scale, self._offset = self._scale.to(batch.device), self._offset.to(batch.device)
        images.mul_(self._scale).sub_(self._offset)
        return augment.random_erase(images, ids, key(seed)) if augment.erase else images

    def placement(self, rows: Rows, seed: int | None) -> Placement:
        """How `assemble` moves these images, for a target that must follow."""
        images = rows.columns[self.column]
        size = images[0].shape[:2] if self._settings.keeps_size else self._settings.size
        original_sizes = rows.columns[self.column + ORIGINALS][:, :2]
        return Placement(self._augment(seed), images, original_sizes, size, rows.ids, key(seed))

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
        images = _scaled(rows, self.column, self._range)
        if self._range:
            images = [np.rint(image).clip(0, WHITE).astype(np.uint8) for image in images]
        shown = [image if image.shape[2] == 1 else with_channels(image, 3) for image in images]
        for row in np.flatnonzero(~_are_present(rows, self.column)):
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
        if not _are_present(row, self._image.column)[0]:
            return missing.shown_stand_in(), WHOLE
        # The crop follows from where the original's corners land in the model's input.
        placement = self._image.placement(row, None)
        height, width = placement.original_sizes[0]
        corners, _ = placement.place_points(np.array([[[0, 0], [width, height]]]) - 0.5)
        first, last = corners[0] + 0.5
        left, top = -first / (last - first)
        right, bottom = (placement.size[::-1] - first) / (last - first)
        return self._image.viewable(row)[0], (top, left, bottom, right)


def _are_present(rows: Rows, column: str) -> np.ndarray:
    return missing.are_present(rows.columns[column + ORIGINALS])


def _with_depths(rows: Rows, column: str) -> Iterator[tuple[np.ndarray, bool]]:
    """Each image, and whether its original has more than 8 bits."""
    are_deep = rows.columns[column + ORIGINALS][:, Original._fields.index("is_deep")]
    return zip(rows.columns[column], are_deep.tolist(), strict=True)


def _scaled(rows: Rows, column: str, value_range: ValueRange | None) -> Column:
    """The images with black at 0 and white at 255, where those of 8 bits have them already."""
    if value_range is None:
        return rows.columns[column]
    return [
        value_range.scaled(image) if is_deep else image.astype(np.float32)
        for image, is_deep in _with_depths(rows, column)
    ]


def _transformed(
    images: Column, ids: np.ndarray, settings: ImageSettings, seed: int | None
) -> Column:
    """The images after the user's transforms, with the channels that the model takes."""
    transforms = [settings.fixed_transform]
    if seed is not None:
        transforms.append(settings.random_transform)
    if any(transforms):
        images = list(images)
        with PrivateRandom():
            for row, position in enumerate(ids.tolist()):
                seed_globals(key("transform", seed, position))
                images[row] = with_channels(images[row], settings.source_channels)
                for transform in filter(None, transforms):
                    images[row] = transform(images[row])
    if isinstance(images, np.ndarray) and images.shape[3] == settings.channels:
        return images
    return [with_channels(image, settings.channels) for image in images]
