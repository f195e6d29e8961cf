"""A Python sample, which may be a tuple, nested tuples or a dict, as named fields and back."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from feedline.config.schema import DatasetConfig
from feedline.data.formats.infer.targets import choose_columns
from feedline.data.formats.infer.values import Converter, as_array, infer_input, infer_target
from feedline.errors import DamagedSample, FeedlineError, listing


class SampleStructure:
    """The structure that the first samples have, and that all must have.

    A leaf is one value in a sample. Its path, such as `0.image`, says where in the sample it lies.
    """

    def __init__(
        self,
        examples: list[Any],
        config: DatasetConfig,
        columns: Sequence[str],
        classes: Sequence[str],
        *,
        keeps_inputs: bool,
    ) -> None:
        """`columns` name the leaves. With `keeps_inputs`, inputs stay as the user made them."""
        self._example = examples[0]
        self._paths = [path for path, _ in _leaves(self._example)]
        self._path_set = set(self._paths)
        if columns and len(columns) != len(self._paths):
            raise FeedlineError(
                f"dataset.columns names {len(columns)} fields, but a sample has {len(self._paths)}."
            )
        self._names = list(columns or self._paths)
        self._keeps_inputs = keeps_inputs
        self._converters = self._infer_converters(examples, config, classes)
        self.fields = [converter.field for converter in self._converters]

    def values(self, sample: Any, place: str) -> dict[str, Any]:
        """Each field's value in one sample."""
        leaves = self._named_leaves(sample, place)
        values = {}
        for converter in self._converters:
            name = converter.field.name
            if self._keeps_inputs and converter.field.role == "input":
                values[name] = _copy(leaves[name])
            else:
                values[name] = converter.convert(as_array(leaves[name]), place)
        return values

    def rebuild(self, values: dict[str, Any]) -> Any:
        """A sample in the user's structure, from each field's value."""
        return _filled(self._example, iter([values.get(name) for name in self._names]))

    def _infer_converters(
        self, examples: list[Any], config: DatasetConfig, classes: Sequence[str]
    ) -> list[Converter]:
        names, target = choose_columns(self._names, config)
        # A sample of another structure is reported when it is read, with its true position.
        alike = [sample for sample in examples if dict(_leaves(sample)).keys() == self._path_set]
        rows = [self._named_leaves(sample, "") for sample in alike]
        converters = []
        for name in names:
            if name == target:
                labels = [as_array(row[name]) for row in rows]
                converters.append(infer_target(name, labels, classes))
            else:
                converters.append(infer_input(name, as_array(rows[0][name])))
        return converters

    def _named_leaves(self, sample: Any, place: str) -> dict[str, Any]:
        leaves = dict(_leaves(sample))
        if leaves.keys() != self._path_set:
            raise DamagedSample(
                f"{place} has the fields {listing([*leaves])}, but the first has "
                f"{listing(self._paths)}."
            )
        return {name: leaves[path] for name, path in zip(self._names, self._paths, strict=True)}


def _copy(value: Any) -> Any:
    """Arrays are copied, since a generator may fill one buffer again and again."""
    if isinstance(value, torch.Tensor):
        return value.clone()
    if isinstance(value, np.ndarray):
        return value.copy()
    return value


def _is_branch(value: object, is_top: bool) -> bool:
    # Below the top, a list is an array of numbers unless it holds dicts.
    if isinstance(value, list) and not is_top:
        return bool(value) and isinstance(value[0], Mapping)
    return isinstance(value, Mapping | tuple | list)


def _children(branch: Any) -> Iterable[tuple[object, Any]]:
    """A branch's items: by key, by a named tuple's field, or by position."""
    if isinstance(branch, Mapping):
        return branch.items()
    names = getattr(branch, "_fields", None) or range(len(branch))
    return zip(names, branch, strict=True)


def _leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if not _is_branch(value, is_top=not path):
        yield path or "0", value
        return
    for name, child in _children(value):
        yield from _leaves(child, f"{path}.{name}" if path else str(name))


def _filled(example: Any, values: Iterator[Any], is_top: bool = True) -> Any:
    """The example's structure, with the next of `values` at each leaf."""
    if not _is_branch(example, is_top):
        value = next(values)
        # A label that the user gave as a tensor has become a plain number.
        if isinstance(example, torch.Tensor) and isinstance(value, int | float):
            return torch.tensor(value).reshape(example.shape)
        return value
    if isinstance(example, Mapping):
        filled = {name: _filled(child, values, is_top=False) for name, child in example.items()}
        return {name: child for name, child in filled.items() if child is not None}
    children = [_filled(child, values, is_top=False) for child in example]
    is_named_tuple = hasattr(example, "_fields")
    return type(example)(*children) if is_named_tuple else type(example)(children)
