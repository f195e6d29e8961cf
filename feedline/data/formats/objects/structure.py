"""A Python sample, which may be a tuple, nested tuples or a dict, as named fields and back."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from feedline.config.schema import DatasetConfig
from feedline.data.formats.infer.prose import text_names
from feedline.data.formats.infer.targets import ColumnChoice, Preview, choose_columns
from feedline.data.formats.infer.values import (
    MOST_NESTING,
    NUMERIC_KINDS,
    Converter,
    LabelListConverter,
    TextConverter,
    are_label_lists,
    as_array,
    check_lists,
    infer_input,
    infer_target,
    is_missing,
    nested_too_deep,
    preview_of,
)
from feedline.data.source import Field
from feedline.errors import DamagedSample, FeedlineError, listing
from feedline.runtime.transfer import tensors_in

_BRANCH = object()


class SampleStructure:
    """The structure that most of the examples have, and that all samples must have.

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
        self._config, self._keeps_inputs = config, keeps_inputs
        # A sample of another structure is reported when it is read, with its true position.
        alike = _most_alike(examples, lambda sample: frozenset(self._leaves(sample, "A sample")))
        self._example = alike[0]
        self._paths = list(self._leaves(self._example, ""))
        self._path_set = set(self._paths)
        if not self._paths:
            raise FeedlineError("dataset.factory gave samples that are empty.")
        if columns and len(columns) != len(self._paths):
            raise FeedlineError(
                f"dataset.columns names {len(columns)} fields, but a sample has {len(self._paths)}."
            )
        self._names = list(columns or self._paths)
        rows = [self.named_leaves(sample, "") for sample in alike]
        previews = {name: preview_of([row[name] for row in rows]) for name in self._names}
        columns_of = {name: [row[name] for row in rows] for name in self._names}
        texts = [] if keeps_inputs else text_names(columns_of, config, self._names)
        self.choice = _choose_beside_texts(previews, texts, config)
        self.text_names = [
            name for name in self.choice.names if name in texts and name != self.choice.target
        ]
        self._converters = [
            self._infer_converter(name, list(map(as_array, columns_of[name])), classes)
            for name in self.choice.names
        ]
        self.fields = [converter.field for converter in self._converters]

    def values(self, sample: Any, place: str) -> dict[str, Any]:
        """Each field's value in one sample."""
        leaves = self.named_leaves(sample, place)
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

    def named_leaves(self, sample: Any, place: str) -> dict[str, Any]:
        if sample is None:
            raise DamagedSample(f"{place} is None.")
        leaves = self._leaves(sample, place)
        if leaves.keys() != self._path_set:
            raise DamagedSample(
                f"{place} has the fields {listing([*leaves])}, but the others have "
                f"{listing(self._paths)}."
            )
        return {name: leaves[path] for name, path in zip(self._names, self._paths, strict=True)}

    def is_on_device(self, sample: Any) -> bool:
        try:
            tensors = tensors_in(self._leaves(sample, ""))
        except DamagedSample:
            return False
        return not all(tensor.is_cpu for tensor in tensors)

    def _infer_converter(self, name: str, values: list[Any], classes: Sequence[str]) -> Converter:
        is_target = name == self.choice.target
        if name in self.text_names:
            return TextConverter(Field(name, "text"))
        if is_target and self.text_names and are_label_lists(values, self._config):
            return LabelListConverter(Field(name, "labels", "target"))
        if not self._config.reads_as_version_1:
            values = [value for value in values if not is_missing(value)] or values
            values = _most_alike(values, _target_form if is_target else _input_form)
        return infer_target(name, values, classes) if is_target else infer_input(name, values[0])

    def _leaves(self, sample: Any, place: str) -> dict[str, Any]:
        """Each leaf, by its path."""
        if not _is_branch(sample, is_top=True):
            return {"0": sample}
        leaves = {}
        for count, (path, value) in enumerate(_below(sample, "", 1, place)):
            if count >= self._config.max_columns:
                raise DamagedSample(
                    f"{place} has more fields than dataset.max_columns={self._config.max_columns}."
                )
            if value is not _BRANCH:
                leaves[path] = value
        return leaves


def _choose_beside_texts(
    previews: dict[str, Preview], texts: list[str], config: DatasetConfig
) -> ColumnChoice:
    """A text is no class, and in (label, text) it is no target for being the last."""
    previews = previews | {name: replace(previews[name], is_class=False) for name in texts}
    choice = choose_columns(previews, config)
    others = [name for name in choice.names if name not in texts]
    if config.target is None and choice.target in texts and len(others) == 1:
        return choose_columns(previews, replace(config, target=others[0]))
    return choice


def _below(branch: Any, prefix: str, depth: int, place: str) -> Iterator[tuple[str, Any]]:
    """Every path in a branch, with its leaf or with `_BRANCH`."""
    if depth > MOST_NESTING:
        raise nested_too_deep(place)
    for name, child in _children(branch):
        path = f"{prefix}{name}"
        if _is_branch(child, is_top=False):
            yield path, _BRANCH
            yield from _below(child, f"{path}.", depth + 1, place)
            continue
        if isinstance(child, list):
            check_lists(child, place)
        yield path, child


def _most_alike(values: list[Any], form_of: Callable[[Any], Hashable]) -> list[Any]:
    """Those that have the commonest form. One without a form raises `DamagedSample`."""
    alike: dict[Hashable, list[Any]] = {}
    damage = []
    for value in values:
        try:
            alike.setdefault(form_of(value), []).append(value)
        except DamagedSample as error:
            damage.append(error)
    if not alike:
        raise damage[0]
    return max(alike.values(), key=len)


def _input_form(value: object) -> Hashable:
    return infer_input("", value).field


def _target_form(value: object) -> Hashable:
    """Whole numbers and fractions are of one form, since one fraction makes all floats."""
    try:
        array = np.asarray(value)
    except ValueError:
        raise DamagedSample("The target is a list whose items differ in shape.") from None
    return array.squeeze().ndim, array.dtype.kind in NUMERIC_KINDS, array.dtype.hasobject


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
