"""A Python sample, which may be a tuple, nested tuples or a dict, as named fields and back."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from feedline.config.schema import DatasetConfig
from feedline.data.formats.infer_fields import (
    as_array,
    channels_last,
    choose_columns,
    input_field,
    target_field,
)
from feedline.data.source import Field
from feedline.errors import DamagedSample, FeedlineError, listing


class SampleForm:
    """The form that the first samples have, and that all must have."""

    def __init__(
        self,
        examples: list[Any],
        config: DatasetConfig,
        columns: Sequence[str],
        classes: Sequence[str],
    ) -> None:
        self._example = examples[0]
        self._paths = [path for path, _ in _leaves(self._example)]
        if columns and len(columns) != len(self._paths):
            raise FeedlineError(
                f"dataset.columns names {len(columns)} fields, but a sample has {len(self._paths)}."
            )
        self._names = list(columns or self._paths)
        names, target = choose_columns(self._names, config)
        # One of another form is reported when it is read, with its true position.
        alike = [one for one in examples if dict(_leaves(one)).keys() == set(self._paths)]
        values = [self._named(example, "") for example in alike]
        self.fields = [
            target_field(name, [as_array(one[name]) for one in values], classes)
            if name == target
            else input_field(name, as_array(values[0][name]))
            for name in names
        ]

    def values(self, sample: Any, place: str, *, as_made: bool) -> dict[str, Any]:
        named = self._named(sample, place)
        return {one.name: _value(one, named[one.name], place, as_made) for one in self.fields}

    def rebuild(self, values: dict[str, Any]) -> Any:
        return _filled(self._example, iter([values.get(name) for name in self._names]))

    def _named(self, sample: Any, place: str) -> dict[str, Any]:
        leaves = dict(_leaves(sample))
        if leaves.keys() != set(self._paths):
            raise DamagedSample(
                f"{place} has the fields {listing([*leaves])}, but the first has "
                f"{listing(self._paths)}."
            )
        return {name: leaves[path] for name, path in zip(self._names, self._paths, strict=True)}


def _value(field: Field, value: Any, place: str, as_made: bool) -> Any:
    # Copies, since a generator may fill one buffer again and again.
    if as_made and field.role == "input":
        is_tensor = isinstance(value, torch.Tensor)
        return (
            value.clone() if is_tensor else value.copy() if isinstance(value, np.ndarray) else value
        )
    value = as_array(value)
    if field.kind == "array":
        array = np.array(value)
        if array.dtype.kind not in "biuf":
            raise DamagedSample(
                f"{place}: {field.name} is a {type(value).__name__}, not numbers. A "
                "loader.collate_fn can make a tensor of it."
            )
        return array
    if field.kind == "image":
        if isinstance(value, np.ndarray):
            return (channels_last(value) if value.ndim == 3 else value).copy()
        return value
    if isinstance(value, np.ndarray | np.generic | list | tuple):
        value = np.array(value).item() if np.size(value) == 1 else np.array(value).reshape(-1)
    if field.kind == "categories" and field.role == "target" and isinstance(value, float):
        if not value.is_integer():
            raise FeedlineError(
                f"{place} has the target {value}, but the first samples have whole numbers, "
                "which are read as classes. For regression, make every target a float."
            )
        return int(value)
    return value


def _is_branch(value: Any, is_top: bool) -> bool:
    # Below the top, a list of numbers is an array.
    if isinstance(value, list) and not is_top:
        return bool(value) and isinstance(value[0], Mapping)
    return isinstance(value, Mapping | tuple | list)


def _leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if not _is_branch(value, not path):
        yield path or "0", value
        return
    names = getattr(value, "_fields", None) or range(len(value))
    for name, item in (
        value.items() if isinstance(value, Mapping) else zip(names, value, strict=True)
    ):
        yield from _leaves(item, f"{path}.{name}" if path else str(name))


def _filled(example: Any, values: Iterator[Any], is_top: bool = True) -> Any:
    if not _is_branch(example, is_top):
        value = next(values)
        is_label = isinstance(example, torch.Tensor) and isinstance(value, int | float)
        return torch.tensor(value).reshape(example.shape) if is_label else value
    if isinstance(example, Mapping):
        filled = {name: _filled(item, values, False) for name, item in example.items()}
        return {name: item for name, item in filled.items() if item is not None}
    items = [_filled(item, values, False) for item in example]
    return type(example)(*items) if hasattr(example, "_fields") else type(example)(items)
