"""Samples that stay on the device: a small dataset, or the features of a frozen model."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from feedline.data.columns.positions import recut
from feedline.data.fields.base import Input
from feedline.data.fields.image.codec import ImageInput
from feedline.data.loading.batches import Assembled, Assembler
from feedline.data.reading.reader import Group
from feedline.data.sampling.splits import Sides
from feedline.runtime.transfer import as_tensor, sent
from feedline.runtime.workers import LazyWorkers


@dataclass
class Resident:
    """Stands in for an `Assembler`, and makes the same batches."""

    #: As validation sees them, with their inputs and targets as tensors.
    made: Assembled
    inputs: list[Input]

    def __post_init__(self) -> None:
        self._order = np.argsort(self.made.ids)
        self._sorted_ids = self.made.ids[self._order].astype(np.int64)

    def __call__(self, task: tuple[Group, int | None]) -> Assembled:
        (group, seed), made = task, self.made
        ids = group if isinstance(group, np.ndarray) else group.ids
        rows = self._order[np.searchsorted(self._sorted_ids, ids)]
        index = sent(rows, made.inputs[0].device)
        inputs = [
            one.moved(values[index], ids, seed) if isinstance(one, ImageInput) else values[index]
            for one, values in zip(self.inputs, made.inputs, strict=True)
        ]
        targets = None if made.targets is None else made.targets[index]
        return Assembled(ids, inputs, targets, None if made.sizes is None else made.sizes[rows])

    def workers(self) -> LazyWorkers:
        """None at all: the work is the device's."""
        return LazyWorkers(self, 0, 0, user_code=True)


def room_on(device: torch.device) -> float:
    """Bytes. The model needs most of a GPU; on the CPU, the store is resident already."""
    return torch.cuda.mem_get_info(device)[0] / 10 if device.type == "cuda" else 0


def fits(inputs: list[Input], sides: Sides, device: torch.device) -> bool:
    if not all(one.is_uniform and not getattr(one, "is_heavy", False) for one in inputs):
        return False
    size = sum(math.prod(one.spec.shape) * (1 if one.spec.kind == "image" else 8) for one in inputs)
    return size * sum(map(len, sides.positions.values())) < room_on(device)


def hold(assembler: Assembler, sides: Sides, device: torch.device) -> Resident:
    ids, columns = [], []
    for group in (one for side in sides.positions.values() for one in recut([side], 4096)):
        made = assembler((group, None))
        ids.append(group)
        arrays = [*made.inputs, *[made.targets] * (made.targets is not None)]
        columns.append([as_tensor(array).to(device) for array in arrays])
    joined = [torch.cat(pieces) for pieces in zip(*columns, strict=True)]
    targets = joined.pop() if assembler.target else None
    return Resident(Assembled(np.concatenate(ids), joined, targets, None), assembler.inputs)
