"""`loader.collate_fn`: the built-in one that pads, and how any one's result is read."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from feedline.errors import FeedlineError


def pad_collate(samples: Sequence[Any]) -> Any:
    """Pads sequences with zeros along their first axis, and gives masks that are true on data.

    Samples `(x, y)` become `((x, mask), y)`. In a dict, the mask of `x` is `x_mask`.
    """
    if isinstance(samples[0], Mapping):
        batch = {}
        for name in samples[0]:
            batch[name], *mask = _padded([sample[name] for sample in samples])
            batch |= {f"{name}_mask": one for one in mask}
        return batch
    columns = [_padded(column) for column in zip(*map(_leaves, samples), strict=True)]
    if len(columns) == 1 or len(columns[-1]) > 1:
        return tuple(tensor for column in columns for tensor in column)
    inputs = tuple(tensor for column in columns[:-1] for tensor in column)
    return inputs if len(inputs) > 1 else inputs[0], columns[-1][0]


def _leaves(sample: Any) -> list[Any]:
    if not isinstance(sample, tuple):
        return [sample]
    return [leaf for item in sample for leaf in _leaves(item)]


def _padded(values: Sequence[Any]) -> tuple[torch.Tensor, ...]:
    try:
        tensors = [torch.as_tensor(value) for value in values]
        if tensors[0].ndim == 0:
            return (torch.stack(tensors),)
        padded = pad_sequence(tensors, batch_first=True)
    except (TypeError, ValueError, RuntimeError) as error:
        raise FeedlineError(
            f"pad_collate pads arrays that differ only in their first axis, but: {error}"
        ) from None
    lengths = torch.tensor([len(tensor) for tensor in tensors])
    return padded, torch.arange(padded.shape[1]) < lengths[:, None]


def take_apart(collated: Any, target: str | None, index: int) -> tuple[Any, Any]:
    """The inputs and the targets in a collate_fn's result. `index` is the target's in a sample."""
    if isinstance(collated, Mapping):
        name = next((one for one in (target, "labels") if target and one in collated), None)
        inputs: Any = {key: value for key, value in collated.items() if key != name}
        return inputs, collated.get(name)
    if not isinstance(collated, tuple | list) or len(collated) < 2 or target is None:
        return collated, None
    rest = list(collated)
    targets = rest.pop(0 if index == 0 else -1)
    return rest[0] if len(rest) == 1 else tuple(rest), targets


def map_tensors(function: Callable[[torch.Tensor], Any], value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return function(value)
    if isinstance(value, Mapping):
        return {name: map_tensors(function, item) for name, item in value.items()}
    if type(value) in (tuple, list):
        return type(value)(map_tensors(function, item) for item in value)
    return value
