"""Calls such a detector, and gives what the task takes: `detections` and a `loss`."""

import inspect
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase
from torch.nn.modules.dropout import _DropoutNd

from feedline.data.spec import DataSpec
from feedline.errors import FeedlineError, counted
from feedline.nn.conventional.layers import keep_image_size, resizing_layers
from feedline.runtime.memory import is_out_of_memory
from feedline.runtime.randomness import PrivateRandom

log = logging.getLogger(__name__)
Targets = Sequence[Mapping[str, Tensor]]
#: Detections have this many rows for each image, as the task's own have.
_MOST_BOXES = 300
_BACKGROUND = 0
_MISMATCHES = (RuntimeError, TypeError, ValueError, LookupError, AttributeError, AssertionError)


class Adapter:
    """It holds no model, so that `_ADAPTERS` keeps none alive."""

    def __init__(self, classes: int, *, finds_background: bool) -> None:
        """`finds_background` says that the model is known to give boxes with label 0."""
        self.classes, self._finds_background = classes, finds_background
        self._warnings: set[str] = set()

    def losses(self, model: Callable[..., Any], images: Tensor, targets: Targets) -> dict[str, Any]:
        """Of a model in training mode: its `losses` by name, and their sum as `loss`."""
        objects = list(map(_objects_in, targets))
        losses = model(list(images), objects)
        if isinstance(losses, Tensor):
            losses = {"loss": losses}
        if not (isinstance(losses, Mapping) and _are_single_numbers(losses)):
            raise FeedlineError(
                "In training, model(images, targets) must return a dict of losses, each a tensor "
                f"with one number, but it returns {_outline(losses)}."
            )
        total = sum((loss.float().sum() for loss in losses.values()), images.new_zeros(()))
        if not any(len(target["boxes"]) for target in objects):
            total.requires_grad_()  # With nothing to find, a model may return a constant.
        return {"loss": total, "losses": dict(losses)}

    def evaluated(
        self, model: nn.Module, images: Tensor, targets: Targets | None
    ) -> dict[str, Any]:
        """Of a model in evaluation mode. The losses take a second pass."""
        if torch.compiler.is_exporting():
            raise FeedlineError(
                "a detector in torchvision's convention gives lists of any length. Train "
                "model=detector, or see docs/own-detectors.md for a graph of one image."
            )
        found = model(list(images))
        if not _is_dict_for_each(found, len(images)):
            raise FeedlineError(
                "In evaluation, model(images) must return a list with a dict of boxes, labels and "
                f"scores for each image, but it returns {_outline(found)}."
            )
        outputs = {"detections": torch.stack([self._rows(boxes, images) for boxes in found])}
        if targets is None:
            return outputs
        with _training_without_trace(model, images.device):
            return outputs | self.losses(model, images, targets)

    def check(self, model: nn.Module, images: Tensor) -> None:
        """Tries the last class and an image without boxes, which any later batch may have."""
        height, width = images.shape[2:]
        shares = images.new_tensor([[0.1, 0.1, 0.9, 0.9], [0.3, 0.3, 0.7, 0.7], [0, 0, 0.2, 0.2]])
        corners = shares * images.new_tensor([width, height, width, height])
        labels = torch.full((len(corners),), self.classes - 1, device=images.device)
        boxes = {"boxes": corners, "labels": labels, "iscrowd": torch.zeros_like(labels)}
        no_boxes = {name: values[:0] for name, values in boxes.items()}
        remedy_for_last_class = (
            f"a box with the label {self.classes}. Label 0 is the background, so for "
            f"{counted(self.classes, 'class', 'classes')} it needs num_classes={self.classes + 1}"
        )
        remedy_for_no_boxes = "an image without boxes, whose target has boxes of the shape [0, 4]"
        for target, case in ((boxes, remedy_for_last_class), (no_boxes, remedy_for_no_boxes)):
            try:
                with _training_without_trace(model, images.device):
                    self.losses(model, images[[0, 0]], [boxes, target])
            except _MISMATCHES as error:
                if is_out_of_memory(error):
                    raise
                raise FeedlineError(
                    f"The model's losses fail on {case}.\n{type(error).__name__}: {error}"
                ) from None

    def _rows(self, found: Mapping[str, Tensor], images: Tensor) -> Tensor:
        """One image's detections."""
        scores, labels = found["scores"].float(), found["labels"]
        if ((scores < 0) | (scores > 1)).any():
            raise FeedlineError(
                "The model gives scores outside 0 to 1. Return probabilities, and not logits."
            )
        is_background = labels == _BACKGROUND
        is_class = (labels > _BACKGROUND) & (labels <= self.classes)
        if is_background.any() and not self._finds_background:
            self._warn_once(
                "The model gives boxes with the label 0, which is the background, so they are left "
                "out. Its labels must count from 1, as those of its targets do."
            )
        if not (is_class | is_background).all():
            self._warn_once(
                f"The model gives boxes with labels outside 1 to {self.classes}. No class has "
                f"those, so they are left out. Build it with num_classes={self.classes + 1}."
            )
        corners = found["boxes"].float().reshape(-1, 4)
        rows = torch.column_stack([corners, scores, labels.float() - 1])[is_class & (scores > 0)]
        best = rows[rows[:, 4].argsort(descending=True, stable=True)[:_MOST_BOXES]]
        return nn.functional.pad(best, (0, 0, 0, _MOST_BOXES - len(best))).to(images.device)

    def _warn_once(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.add(text)
            log.warning(text)


_ADAPTERS: WeakKeyDictionary[nn.Module, Adapter | None] = WeakKeyDictionary()


def adapter_for(model: nn.Module, spec: DataSpec) -> Adapter | None:
    """None for any other model. The first call tries the model, and settles its image size."""
    if spec.outputs_per != "box" or len(spec.inputs) != 1:
        return None
    known = _ADAPTERS.get(model)
    # A user may train one instance on data with other classes.
    if model not in _ADAPTERS or (known and known.classes != spec.outputs):
        _ADAPTERS[model] = _new_adapter(model, spec)
    return _ADAPTERS[model]


def follows_convention(model: nn.Module, spec: DataSpec) -> bool:
    return adapter_for(model, spec) is not None


def is_adapted(model: nn.Module) -> bool:
    """Whether `adapter_for` has found it to follow the convention."""
    return _ADAPTERS.get(model) is not None


def _new_adapter(model: nn.Module, spec: DataSpec) -> Adapter | None:
    if not _takes_two_arguments(model):
        return None
    if keep_image_size(model, spec) and spec.needs_weights:  # A stored run has said it before.
        log.info(
            f"The model's min_size is now {min(spec.shape[1:])} and its max_size "
            f"{max(spec.shape[1:])}, so that it takes the images as they are. For larger ones, set "
            "dataset.image_size."
        )
    if not _answers_with_a_list(model, spec):
        return None
    # torchvision's RetinaNet and FCOS score the background as they do any class.
    return Adapter(spec.outputs, finds_background=bool(resizing_layers(model)))


def _takes_two_arguments(model: nn.Module) -> bool:
    try:
        inspect.signature(model.forward).bind_partial("images", "targets")
    except TypeError:
        return False
    except ValueError:
        pass  # Compiled code may have no signature.
    return True


@torch.no_grad()
def _answers_with_a_list(model: nn.Module, spec: DataSpec) -> bool:
    """A model that takes a whole batch may have a second argument too, so only a call can tell."""
    weights = (weight for weight in model.parameters() if weight.is_floating_point())
    images = next(weights, torch.empty(0)).new_full((2, *spec.shape), 0.5)
    failures = []
    with _modes_restored(model), PrivateRandom():
        model.eval()
        for form, inputs in (("a list of images", list(images)), ("one tensor", images)):
            try:
                outputs = model(inputs)
            except _MISMATCHES as error:
                if is_out_of_memory(error):
                    raise
                failures.append(f"Given {form}: {type(error).__name__}: {error}")
            else:
                return inputs is not images and isinstance(outputs, list | tuple)
    raise FeedlineError(
        f"In evaluation, model(images) must take images of the shape {list(spec.shape)} without "
        "targets. Fit the model to the data, or set dataset.image_size and dataset.channels.\n"
        + "\n".join(failures)
    )


def _objects_in(target: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The convention has no crowds, and a model would learn each as one large object."""
    is_object = target["iscrowd"] == 0
    return {"boxes": target["boxes"][is_object], "labels": target["labels"][is_object] + 1}


def _are_single_numbers(losses: Mapping[str, Any]) -> bool:
    are_single = (isinstance(loss, Tensor) and loss.numel() == 1 for loss in losses.values())
    return bool(losses) and all(are_single)


def _is_dict_for_each(found: Any, images: int) -> bool:
    if not isinstance(found, list | tuple) or len(found) != images:
        return False
    names = {"boxes", "labels", "scores"}
    return all(isinstance(boxes, Mapping) and names <= boxes.keys() for boxes in found)


def _outline(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{name}: {_outline(item)}" for name, item in value.items()) + "}"
    if isinstance(value, list | tuple) and value:
        return f"a {type(value).__name__} of {len(value)}, the first {_outline(value[0])}"
    return f"tensor {list(value.shape)}" if isinstance(value, Tensor) else type(value).__name__


@contextmanager
def _modes_restored(model: nn.Module) -> Iterator[None]:
    modes = [(layer, layer.training) for layer in model.modules()]
    try:
        yield
    finally:
        for layer, is_training in modes:
            layer.training = is_training


@contextmanager
def _training_without_trace(model: nn.Module, device: torch.device) -> Iterator[None]:
    """The model gives its losses, but learns nothing, and always samples the same anchors."""
    buffers = [(buffer, buffer.clone()) for buffer in model.buffers()]
    with ExitStack() as stack:
        stack.enter_context(_modes_restored(model))
        stack.enter_context(PrivateRandom())
        if device.type in ("cuda", "mps"):
            stack.enter_context(torch.random.fork_rng([device], device_type=device.type))
            torch.get_device_module(device).manual_seed(0)
        for layer in model.train().modules():
            if isinstance(layer, _NormBase | _DropoutNd):
                layer.eval()
        try:
            yield
        finally:
            # A user's layer may keep a running value of its own, such as a mean count of boxes.
            for buffer, before in buffers:
                buffer.copy_(before)
