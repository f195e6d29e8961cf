"""Settles every `auto` about images, from a sample of them."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from feedline.config.schema import AugmentConfig, DatasetConfig
from feedline.data.fields.image.augment import Augment
from feedline.data.fields.image.decoding import Decoder, is_grey, with_channels
from feedline.data.fields.image.transforms import Transform
from feedline.errors import FeedlineError
from feedline.runtime.randomness import PrivateRandom

# Up to this side, an image is a thumbnail: a crop or a flip would harm it more than help.
SMALL = 64
LARGEST_AUTO = 128
# Random crops need some room: the usual 256 for 224.
_MARGIN = 8 / 7
SPATIAL_TASKS = ("keypoints", "segmentation")
PRESET_KEYS = ("shift", "crop", "flip", "color", "erase")


@dataclass
class ImageSettings:
    size: tuple[int, int]
    keeps_size: bool
    channels: int
    #: What a transform is given.
    source_channels: int
    decoder: Decoder
    augment: Augment
    fixed: Transform | None
    random: Transform | None
    mean: Any
    std: Any
    is_resized: bool

    def augment_for(self, seed: int | None) -> Augment:
        """Without a seed, as in validation, nothing is random."""
        return Augment(shows_all=self.augment.shows_all) if seed is None else self.augment

    def describe(self) -> str:
        color = "grey" if self.channels == 1 else "RGB"
        size = "their own sizes" if self.keeps_size else f"{self.size[0]} x {self.size[1]}"
        steps = ["dataset.transform"] if self.fixed else []
        if self.is_resized and (cover := self.decoder.cover):
            steps.append(f"larger ones are shrunk to cover {cover[0]} x {cover[1]}")
        if self.is_resized:
            whole = self.augment.shows_all
            steps.append(f"validation takes the {'whole' if whole else 'largest centred crop'}")
        return "; ".join([f"{color}, {size}", *steps])

    def state_dict(self) -> dict[str, Any]:
        return {
            "size": None if self.keeps_size else list(self.size),
            "cover": self.decoder.cover and list(self.decoder.cover),
            "channels": self.channels,
            "source_channels": self.source_channels,
            "augment": asdict(self.augment),
        }


def settle(
    headers: list[tuple[int, int, str]],
    examples: list[np.ndarray],
    config: DatasetConfig,
    augment: AugmentConfig,
    of_model: dict[str, Any],
    saved: dict[str, Any] | None,
) -> ImageSettings:
    """`headers` come from many images. `examples` are a few, decoded, for the transforms.

    `saved` is a trained run's state, which other images do not change.
    """
    shapes = [(height, width, 1 if is_grey(mode) else 3) for height, width, mode in headers]
    source_channels = saved["source_channels"] if saved else max(shape[2] for shape in shapes)
    fixed = random = None
    is_spatial = config.task in SPATIAL_TASKS
    if is_spatial and (config.transform or augment.transform):
        raise FeedlineError(
            f"In {config.task}, targets must follow the image, and cannot follow a transform. "
            "Leave out dataset.transform and augment.transform, and choose a preset: augment=strong"
        )
    with PrivateRandom():
        examples = [with_channels(example, source_channels) for example in examples]
        if config.transform is not None:
            fixed = Transform(config.transform, "dataset.transform", examples[0])
            examples = [fixed(example) for example in examples]
        if augment.transform is not None:
            first = np.rint(examples[0]).clip(0, 255).astype(np.uint8)
            random = Transform(augment.transform, "augment.transform", first)
            transformed = [random(example) for example in examples]
            if not (random.has_scale and (fixed is None or fixed.has_scale)):
                raise FeedlineError(
                    "The transforms scale each image in their own way, so validation cannot be "
                    "put on the same scale. End them with ToTensor or Normalize, or give all the "
                    "preprocessing as dataset.transform, with a preset as augment."
                )
            examples = transformed
    sized_by_transform = False
    if fixed or random:
        outputs = [example.shape for example in examples]
        sized_by_transform = len(set(outputs)) == 1 and outputs[0][:2] not in {
            s[:2] for s in shapes
        }
        shapes = outputs if sized_by_transform else [(*s[:2], outputs[0][2]) for s in shapes]

    asked = config.image_size
    if asked == "auto" and not sized_by_transform:
        asked = of_model.get("image_size", "auto")
    size = _size(asked, shapes, sized_by_transform)
    channels: Any = config.channels
    if channels == "auto":
        channels = of_model.get("channels") or max(shape[2] for shape in shapes)
    cover = None
    if not (fixed or random or asked == "original"):
        margin = _MARGIN if max(size) > SMALL else 1
        cover = (round(size[0] * margin), round(size[1] * margin))
    if saved:
        cover = saved["cover"] and tuple(saved["cover"])
    mean, std = _normalisation(config, [fixed, random], of_model)
    return ImageSettings(
        size=size,
        keeps_size=asked == "original",
        channels=int(channels),
        source_channels=source_channels,
        decoder=Decoder(cover, config.max_pixels),
        augment=Augment() if random else _preset(augment, size, config),
        fixed=fixed,
        random=random,
        mean=mean,
        std=std,
        is_resized=asked != "original" and any(shape[:2] != size for shape in shapes),
    )


def _size(asked: Any, shapes: list[Any], sized_by_transform: bool) -> tuple[int, int]:
    if isinstance(asked, int):
        return asked, asked
    if not isinstance(asked, str):
        return asked[0], asked[1]
    height, width = shapes[0][:2]
    if asked == "original" or sized_by_transform:
        return height, width
    if len({shape[:2] for shape in shapes}) > 1:
        side = min(int(np.median([min(shape[:2]) for shape in shapes])), LARGEST_AUTO)
        return side, side
    scale = min(LARGEST_AUTO / math.sqrt(height * width), 1)
    return max(round(height * scale), 1), max(round(width * scale), 1)


def _preset(config: AugmentConfig, size: tuple[int, int], dataset: DatasetConfig) -> Augment:
    auto = Augment(shift=0.04) if max(size) <= SMALL else Augment(crop=0.35, flip=True)
    if dataset.task == "keypoints":
        # A point that is cropped away cannot be found, and a flip must know what to swap.
        auto = Augment(shift=0.06, flip=dataset.flip_pairs not in ("auto", []))
    elif dataset.task == "regression":
        auto = Augment(shift=0.04)  # A crop would change a size or a count.
    chosen = {name: value for name in PRESET_KEYS if (value := getattr(config, name)) != "auto"}
    return replace(auto, **chosen, shows_all=dataset.task in SPATIAL_TASKS)


def _normalisation(
    config: DatasetConfig, transforms: list[Transform | None], of_model: dict[str, Any]
) -> tuple[Any, Any]:
    applied = [found for one in transforms if one and (found := one.normalisation())]
    if not applied:
        return (
            of_model.get("mean") if config.mean is None else config.mean,
            of_model.get("std") if config.std is None else config.std,
        )
    mean, std = (np.round(values, 6).tolist() for values in applied[0])
    for name, given, own in (("mean", config.mean, mean), ("std", config.std, std)):
        if given is not None and not np.allclose(given, own, atol=1e-3):
            raise FeedlineError(
                f"A transform normalises with the {name} {own}, but dataset.{name} is {given}. "
                "Keep one of the two."
            )
    return mean, std
