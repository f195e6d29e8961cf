"""Python samples as torchvision's detectors take them: an image, and a dict of boxes and labels."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from feedline.config.schema import DatasetConfig
from feedline.data.formats.infer.targets import ColumnChoice
from feedline.data.formats.infer.values import as_array, infer_input
from feedline.data.formats.objects.box_labels import BoxLabels, is_pair, stated_classes
from feedline.data.source import Field
from feedline.data.targets.label_forms import LabelForm, label_form
from feedline.errors import DamagedSample, FeedlineError
from feedline.runtime.transfer import tensors_in

_IMAGE = Field("image", "image")
_KEYS = frozenset(("boxes", "labels"))
#: Resizing with a cubic filter overshoots black and white by up to about this much.
_OVERSHOOT = 0.25


def are_boxed(dataset: object, examples: list[Any], config: DatasetConfig) -> bool:
    """Not if the settings ask for something else, such as `dataset.target=1.labels`."""
    if config.task == "auto":
        is_open = config.target is None and not config.is_collated and config.reading_version >= 4
    else:
        has_own_target = config.target is not None and config.has_target
        is_open = label_form(config) is LabelForm.OTHER and not has_own_target
    if not is_open or config.drop:
        return False
    pairs = list(filter(is_pair, examples))
    if pairs and stated_classes(dataset):
        return "boxes" in pairs[0][1] or set(pairs[0][1]) <= {"image_id"}
    return any(target.keys() >= _KEYS and _has_pixels(image) for image, target in pairs)


def doubts_about(dataset: object, config: DatasetConfig) -> list[str]:
    """Unwrapped, some number of the annotation would be taken for each image's class."""
    name = type(dataset).__name__
    if name not in ("CocoDetection", "VOCDetection") or config.target is not None:
        return []
    return [
        f"The boxes of a plain {name} are not read. To learn them, hand over "
        "torchvision.datasets.wrap_dataset_for_transforms_v2(dataset)."
    ]


class BoxedStructure:
    """It answers as `SampleStructure` does. Of the dict's other keys, only the split uses any."""

    def __init__(self, examples: list[Any], config: DatasetConfig, labels: BoxLabels) -> None:
        self._labels = labels
        self.text_names: list[str] = []
        self.fields = [_IMAGE, labels.field] if config.has_target else [_IMAGE]
        keys = {key for sample in filter(is_pair, examples) for key in sample[1]}
        for_split = {
            name: name.removeprefix("1.")
            for name in config.split_columns
            if name.removeprefix("1.") in keys
        }
        self._split_keys = list(for_split.values())
        target = labels.field.name if config.has_target else None
        names = [field.name for field in self.fields]
        self.choice = ColumnChoice(names, target, None, for_split, [])

    def values(self, sample: Any, place: str) -> dict[str, Any]:
        image, target = _halves(sample, place)
        values = {_IMAGE.name: _pixels(image, place)}
        if self.choice.target:
            values[self.choice.target] = self._boxes(target, place)
        return values

    def rebuild(self, values: dict[str, Any]) -> Any:
        return tuple(values.values())

    def named_leaves(self, sample: Any, place: str) -> dict[str, Any]:
        _, target = _halves(sample, place)
        return {key: target.get(key) for key in self._split_keys}

    def is_on_device(self, sample: Any) -> bool:
        return not all(tensor.is_cpu for tensor in tensors_in(sample))

    def _boxes(self, target: Mapping[str, Any], place: str) -> dict[str, np.ndarray]:
        # For an image without boxes, torchvision's wrapper of COCO leaves both keys out.
        if ("boxes" in target) != ("labels" in target):
            raise DamagedSample(f"{place} has only one of boxes and labels.")
        corners = _numbers(_as_corners(target.get("boxes", [])), "boxes", place)
        labels = _numbers(target.get("labels", []), "labels", place).reshape(-1)
        is_crowd = _numbers(_crowd_flags(target, len(labels)), "iscrowd", place).reshape(-1)
        fits = corners.size == 4 * len(labels) and (not corners.size or corners.shape[-1] == 4)
        if not fits or (labels % 1).any() or not np.isfinite(corners).all():
            raise DamagedSample(
                f"{place} has boxes of the shape {list(corners.shape)}, and {len(labels)} labels. "
                "Each box needs four finite numbers, and a whole number as its label."
            )
        if len(is_crowd) != len(labels):
            # A v2 transform that drops boxes leaves `iscrowd` as it was.
            if is_crowd.any():
                raise DamagedSample(
                    f"{place} has {len(labels)} boxes, but {len(is_crowd)} values in iscrowd. A "
                    "transform that drops boxes must drop those too: see labels_getter of "
                    "SanitizeBoundingBoxes."
                )
            is_crowd = np.zeros(len(labels))
        indices = self._labels.indices(labels.astype(np.int64), place)
        return {"boxes": corners, "labels": indices, "iscrowd": is_crowd}


def _halves(sample: Any, place: str) -> tuple[Any, Mapping[str, Any]]:
    if not is_pair(sample):
        raise DamagedSample(f"{place} is not an image and a dict, as the others are.")
    return sample[0], sample[1]


def _numbers(values: Any, name: str, place: str) -> np.ndarray:
    """A copy, since a generator may fill one buffer again and again."""
    try:
        return np.array(as_array(values), np.float64)
    except (TypeError, ValueError):
        raise DamagedSample(f"{place}: {name} is not an array of numbers.") from None


def _as_corners(boxes: Any) -> Any:
    """torchvision's `BoundingBoxes` know their format. A rotated box gives the one around it."""
    if not hasattr(boxes, "canvas_size") or not boxes.numel():
        return boxes
    from torchvision.ops import box_convert

    values, form = boxes.detach().cpu().double().reshape(-1, boxes.shape[-1]), boxes.format.name
    if values.shape[1] == 4:
        return box_convert(values, form.lower(), "xyxy")
    points = as_array(box_convert(values, form.lower(), "xyxyxyxy")).reshape(-1, 4, 2)
    return np.hstack([points.min(axis=1), points.max(axis=1)])


def _crowd_flags(target: Mapping[str, Any], count: int) -> Any:
    """The wrapper of VOC keeps `difficult` in the original annotation, if it is asked to."""
    annotation = target.get("annotation")
    if "iscrowd" not in target and isinstance(annotation, Mapping):
        return [int(thing.get("difficult", 0)) for thing in annotation.get("object", [])]
    return target.get("iscrowd", np.zeros(count))


def _has_pixels(image: Any) -> bool:
    value = as_array(image)
    if isinstance(value, np.ndarray) and value.dtype.kind == "f" and value.ndim in (2, 3):
        value = np.zeros(value.shape, np.uint8)
    return infer_input("", value).field == Field("", _IMAGE.kind)


def _pixels(image: Any, place: str) -> Any:
    if isinstance(image, Image.Image) and image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        # torchvision never turns an image upright, so the boxes are in the pixels as they lie.
        image = np.asarray(image.convert("RGB"))
    value = as_array(image)
    if isinstance(value, np.ndarray) and value.dtype.kind == "f" and value.size:
        lowest, highest = value.min(), value.max()
        if not -_OVERSHOOT <= lowest <= highest <= 1 + _OVERSHOOT:
            raise FeedlineError(
                f"{place} has pixels from {lowest:.3g} to {highest:.3g}. An image with boxes must "
                "be uint8, or floats from 0 to 1. Leave Normalize out: dataset.mean and "
                "dataset.std do that."
            )
        value = np.rint(value.clip(0, 1) * 255).astype(np.uint8)
    converter = infer_input(_IMAGE.name, value)
    if converter.field != _IMAGE:
        raise DamagedSample(f"{place} has no image of uint8, or of floats from 0 to 1.")
    return converter.convert(value, place)
