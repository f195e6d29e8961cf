"""Test-time augmentation: further views of an image, of the kinds that the run trained on."""

from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor
from torch.nn import functional

from feedline.data.fields.image.augmentation.augment import Augment
from feedline.data.loading.data import Data
from feedline.errors import FeedlineError
from feedline.tasks.base import Task


@dataclass(frozen=True)
class View:
    #: The share of the height and the width that is shown, around the centre.
    zoom: float = 1
    #: How many pixels the image moves.
    down: int = 0
    right: int = 0
    is_flipped: bool = False

    def of(self, inputs: Any, data: Data) -> Any:
        """A batch's inputs, with each image changed."""
        if self == View():
            return inputs
        if len(data.inputs) == 1:
            return self._of_images(inputs)
        pairs = zip(data.inputs, inputs, strict=True)
        return tuple(self._of_images(value) if kind.has_pixels else value for kind, value in pairs)

    def _of_images(self, images: Tensor) -> Tensor:
        height, width = size = images.shape[2:]
        top, left = (round(side * (1 - self.zoom) / 2) for side in size)
        if top or left:
            centre = images[..., top : height - top, left : width - left]
            images = functional.interpolate(centre, size, mode="bilinear")
        images = _shifted(images, self.down, self.right)
        return images.flip(-1) if self.is_flipped else images

    def undone(self, answers: Tensor, task: Task, data: Data) -> Tensor:
        """Points are not moved back: each shift has its opposite, so the two cancel in the mean."""
        if self.is_flipped:
            answers = task.mirrored(answers, data)
        if task.spec.outputs_per == "pixel":
            answers = _shifted(answers, -self.down, -self.right)
        return answers


def safe_views(data: Data, task: Task) -> list[View]:
    """The image as it is, and then whatever its training has shown to keep the target."""
    images = [model_input for model_input in data.inputs if model_input.has_pixels]
    states = [image.state.get("augment") for image in images]
    if not images or None in states or data.config.loader.collate_fn:
        return [View()]
    augment, is_spatial = Augment(**images[0].state["augment"]), task.target_codec.is_spatial
    flips = augment.flip and not (is_spatial and type(task).mirrored is Task.mirrored)
    views = [View()]
    if augment.crop < 1 and not is_spatial:
        # It has the area halfway between the whole image and the mean training crop.
        views.append(View(zoom=((3 + augment.crop) / 4) ** 0.5))
    elif augment.shift and _can_shift(task) and not flips:
        down, right = (max(round(augment.shift * side / 2), 1) for side in images[0].spec.shape[1:])
        views += [View(down=down), View(down=-down), View(right=right), View(right=-right)]
    if flips:
        views += [replace(view, is_flipped=True) for view in views]
    return views


def _can_shift(task: Task) -> bool:
    return not task.target_codec.is_spatial or task.spec.outputs_per in ("point", "pixel")


def without_views(data: Data, task: Task) -> FeedlineError:
    """Why `safe_views` gave nothing but the image itself."""
    if not any(model_input.has_pixels for model_input in data.inputs):
        reason = "this run takes no images"
    elif data.config.loader.collate_fn:
        reason = "this run's loader.collate_fn may have made anything of its images"
    else:
        reason = (
            "this run's training does not show any to be safe for its target. "
            f"Train with augment.flip=true{' or augment.shift=0.04' if _can_shift(task) else ''}"
        )
    return FeedlineError(f"tta=true averages over views of an image, but {reason}. Leave it out.")


def _shifted(images: Tensor, down: int, right: int) -> Tensor:
    """The edge is repeated, as in training."""
    if not (down or right):
        return images
    return functional.pad(images, (right, -right, down, -down), mode="replicate")
