"""From a group of samples to tensors: one half runs in a worker, the other beside the device."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from feedline.data.fields.base import Input
from feedline.data.fields.image.placement import Aligner
from feedline.data.loading.collate import map_tensors, take_apart
from feedline.data.reading.combined import Joined
from feedline.data.reading.layout import TARGET
from feedline.data.reading.reader import Group, Reader
from feedline.data.sampling.views import WindowReader
from feedline.data.targets.base import Target
from feedline.runtime.randomness import PrivateRandom, key
from feedline.runtime.transfer import Transfer


@dataclass
class Assembled:
    ids: np.ndarray
    #: For each input an array or, ahead of a collate_fn, a list with an item per sample.
    inputs: list[Any]
    targets: Any
    sizes: np.ndarray | None


@dataclass
class Assembler:
    reader: Reader | WindowReader
    source: Joined
    inputs: list[Input]
    target: Target | None
    by_sample: bool
    aligner: Aligner | None = None

    def __call__(self, task: tuple[Group, int | None]) -> Assembled:
        group, seed = task
        rows = self.reader.load(group, seed or 0)
        targets, aligner = None, self.aligner
        if self.target and aligner:
            targets = aligner.targets(rows, seed)
        elif self.target:
            targets = self.target.encode(rows.columns[TARGET])
        locate = self.source.locate
        if self.source.keeps_samples:
            inputs = [rows.columns[name] for name in self.source.layout.own_columns]
        elif self.by_sample:
            singles = [rows.take(index) for index in np.arange(len(rows))[:, None]]
            inputs = [[one.assemble(row, seed, locate) for row in singles] for one in self.inputs]
        else:
            inputs = [one.assemble(rows, seed, locate) for one in self.inputs]
        return Assembled(rows.ids, inputs, targets, aligner.sizes(rows) if aligner else None)


@dataclass
class Finisher:
    source: Joined
    inputs: list[Input]
    move: Transfer

    def tensors(self, made: Assembled, seed: int | None) -> tuple[list[torch.Tensor], Any]:
        inputs = [
            one.finish(self.move(values), made.ids, seed)
            for one, values in zip(self.inputs, made.inputs, strict=True)
        ]
        if self.move.pins and self.move.device.type == "cpu":
            inputs = [self.move(tensor) for tensor in inputs]
        return inputs, None if made.targets is None else self.move(made.targets)

    def collate(self, made: Assembled, seed: int | None, function: Callable[..., Any]) -> tuple:
        """The function's result, then the inputs and the targets in it."""
        layout, columns = self.source.layout, {}
        if self.source.keeps_samples:
            names = [field.name for field in layout.own_columns.values()]
            columns = dict(zip(names, made.inputs, strict=True))
        for one, values in zip(self.inputs, made.inputs, strict=False):
            columns[one.spec.name] = [
                one.finish(torch.tensor(value), position, seed)[0]
                for value, position in zip(values, made.ids[:, None], strict=True)
            ]
        if layout.target and made.targets is not None:
            is_row = made.targets.ndim > 1
            columns[layout.target.name] = (
                torch.tensor(made.targets) if is_row else made.targets.tolist()
            )
        samples = [
            self.source.train.sample_from({name: values[row] for name, values in columns.items()})
            for row in range(len(made.ids))
        ]
        with PrivateRandom(key("collate", seed, made.ids[0])):
            collated = map_tensors(self.move, function(samples))
        is_first = self.source.keeps_samples and layout.fields[0] == layout.target
        name = layout.target.name if layout.target else None
        return collated, *take_apart(collated, name, 0 if is_first else -1)
