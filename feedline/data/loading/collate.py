"""`loader.collate_fn`: the built-in one that pads, and how any one's result is read."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from feedline.errors import FeedlineError


def pad_collate(samples: Sequence[Any]) -> Any:
    """Pads sequences with zeros along their first axis, and gives masks that are true on data.

    Samples `(x, y)` become `((x, mask), y)`. In a dict, the mask of `x` is `x_mask`.
    """
    if isinstance(samples[0], Mapping):
        return _pad_dicts(samples)
    tensors: list[torch.Tensor] = []
    ends_in_target = False
    for column in zip(*map(_leaves, samples), strict=True):
        values, mask = _padded(column)
        # A last field that is no sequence is the target, unless it is the only field.
        ends_in_target = mask is None and bool(tensors)
        tensors += [values] if mask is None else [values, mask]
    if not ends_in_target:
        return tuple(tensors)
    *inputs, targets = tensors
    return (tuple(inputs) if len(inputs) > 1 else inputs[0]), targets


def _pad_dicts(samples: Sequence[Mapping[str, Any]]) -> dict[str, torch.Tensor]:
    batch = {}
    for name in samples[0]:
        batch[name], mask = _padded([sample[name] for sample in samples])
        if mask is not None:
            batch[f"{name}_mask"] = mask
    return batch


def _leaves(sample: Any) -> list[Any]:
    if not isinstance(sample, tuple):
        return [sample]
    return [leaf for item in sample for leaf in _leaves(item)]


def _padded(values: Sequence[Any]) -> tuple[torch.Tensor, torch.Tensor | None]:
    """The values as one tensor and, if they are sequences, its mask."""
    try:
        tensors = [torch.as_tensor(value) for value in values]
        if tensors[0].ndim == 0:
            return torch.stack(tensors), None
        padded = pad_sequence(tensors, batch_first=True)
    except (TypeError, ValueError, RuntimeError) as error:
        raise FeedlineError(
            f"pad_collate pads arrays that differ only in their first axis, but: {error}"
        ) from None
    lengths = torch.tensor([len(tensor) for tensor in tensors])
    return padded, torch.arange(padded.shape[1]) < lengths[:, None]


def inputs_and_targets(
    collated: Any, target_name: str | None, *, target_is_first: bool
) -> tuple[Any, Any]:
    """Takes a collate_fn's result apart."""
    if target_name is None:
        return (dict(collated) if isinstance(collated, Mapping) else collated), None
    if isinstance(collated, Mapping):
        inputs = dict(collated)
        # Hugging Face's collators rename the target to `labels`.
        targets = inputs.pop(target_name if target_name in inputs else "labels", None)
        return inputs, targets
    if not isinstance(collated, tuple | list) or len(collated) < 2:
        return collated, None
    items = list(collated)
    targets = items.pop(0 if target_is_first else -1)
    return (items[0] if len(items) == 1 else tuple(items)), targets
