"""Opens, tries and runs the user's transforms, and finds the size and scale that they give."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from feedline.config.schema import AugmentConfig, Config, DatasetConfig
from feedline.data.columns.rows import Column
from feedline.data.fields.base import CodecContext
from feedline.data.fields.image.augmentation.marks import Boxes, Marks, Masks, Points, Size
from feedline.data.fields.image.augmentation.trial import (
    check_moves_together,
    check_on_small_images,
    check_stays_in_place,
)
from feedline.data.fields.image.decoding import Shape, with_channels
from feedline.data.fields.image.values.transforms import Target, Transform
from feedline.errors import FeedlineError
from feedline.runtime.randomness import PrivateRandom, key, seed_globals

log = logging.getLogger(__name__)
#: By what a model gives its outputs for. Any other target in the image is placed as points.
_MARKS: dict[str, type[Marks]] = {"box": Boxes, "pixel": Masks}
#: One value for all channels, or one for each. None asks for it to be measured.
PerChannel = float | Sequence[float] | None


@dataclass(frozen=True)
class Transformed:
    """The user's transforms, and the shapes that the images have after them."""

    fixed: Transform | None
    random: Transform | None
    shapes: list[Shape]
    #: Whether the transforms bring all images to one new size.
    sets_the_size: bool = False


def names_transform(config: Config) -> bool:
    return config.dataset.transform is not None or config.augment.transform is not None


def open_transforms(
    shapes: list[Shape], examples: list[np.ndarray], context: CodecContext
) -> Transformed:
    config = context.config
    if not names_transform(config):
        return Transformed(None, None, shapes)
    kind = _MARKS.get(context.outputs_per, Points)
    stand_in = partial(_made_up_target, kind) if context.has_spatial_target else None
    fixed = random = None
    with PrivateRandom():
        if config.dataset.transform is not None:
            fixed = Transform(config.dataset.transform, "dataset.transform", examples[0], stand_in)
            if stand_in:
                check_on_small_images(partial(check_stays_in_place, fixed), examples[0].shape)
            examples = [fixed(example) for example in examples]
        in_validation: list[Shape] = [example.shape for example in examples]
        if config.augment.transform is not None:
            first = np.rint(examples[0]).clip(0, 255).astype(np.uint8)
            random = Transform(config.augment.transform, "augment.transform", first, stand_in)
            if stand_in:
                check_on_small_images(partial(check_moves_together, random, kind), first.shape)
            _warn_of_unused_keys(config.augment)
            examples = [random(example) for example in examples]
    if random and not all(transform.has_scale for transform in (fixed, random) if transform):
        raise FeedlineError(
            "The transforms scale each image in their own way, so validation cannot be "
            "put on the same scale. End them with ToTensor or Normalize, or give all the "
            "preprocessing as dataset.transform, with a preset as augment."
        )
    outputs: list[Shape] = [example.shape for example in examples]
    if _have_one_new_size(outputs, shapes):
        return Transformed(fixed, random, outputs, sets_the_size=True)
    channels = outputs[0][2]
    # Crops for boxes differ in size, which must not undo the size that dataset.transform has set.
    if stand_in and fixed and _have_one_new_size(in_validation, shapes):
        return Transformed(fixed, random, [(*in_validation[0][:2], channels)], sets_the_size=True)
    return Transformed(fixed, random, [(*shape[:2], channels) for shape in shapes])


def after_transforms(
    transforms: list[Transform | None],
    images: Column,
    ids: np.ndarray,
    channels: int,
    seed: int | None,
) -> list[np.ndarray]:
    """Each image, with the `channels` that transforms are given, after them all in turn."""
    outputs = [with_channels(image, channels) for image in images]
    with PrivateRandom():
        for row, position in enumerate(ids.tolist()):
            seed_globals(key("transform", seed, position))
            for transform in filter(None, transforms):
                outputs[row] = transform(outputs[row])
    return outputs


def _have_one_new_size(outputs: list[Shape], originals: list[Shape]) -> bool:
    return len(set(outputs)) == 1 and outputs[0][:2] not in {shape[:2] for shape in originals}


def _made_up_target(kind: type[Marks], size: Size) -> Target:
    return kind.on_grid(size).as_target(size)


def _warn_of_unused_keys(asked: AugmentConfig) -> None:
    if asked.rotate or asked.scale or asked.vertical_flip:
        log.warning(
            "augment.transform takes the place of augment.rotate, augment.scale and "
            "augment.vertical_flip. Put those moves into the transform."
        )


def choose_normalisation(
    config: DatasetConfig, transformed: Transformed, of_model: dict[str, Any], channels: int
) -> tuple[PerChannel, PerChannel]:
    """That of a transform which normalises; else the config's; else the model's."""
    for transform in filter(None, (transformed.fixed, transformed.random)):
        if normalisation := transform.normalisation():
            mean, std = (np.round(values, 6).tolist() for values in normalisation)
            _check_agreement("mean", mean, config.mean)
            _check_agreement("std", std, config.std)
            return mean, std
    if channels not in (1, 3):
        of_model = {}  # Its statistics are those of photos.
    mean = of_model.get("mean") if config.mean is None else config.mean
    std = of_model.get("std") if config.std is None else config.std
    return mean, std


def _check_agreement(name: str, of_transform: list[float], configured: PerChannel) -> None:
    if configured is not None and not np.allclose(configured, of_transform, atol=1e-3):
        raise FeedlineError(
            f"A transform normalises with the {name} {of_transform}, but dataset.{name} is "
            f"{configured}. Keep one of the two."
        )
