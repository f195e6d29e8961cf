"""The columns of all inputs, and samples that have some columns from other samples."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

from feedline.data.fields.explained import ExplainedInput
from feedline.errors import FeedlineError, counted
from feedline.inference.explain.samples import Samples


class Column(NamedTuple):
    name: str
    #: Which of a sample's inputs it belongs to.
    input: int
    #: Its index among that input's `names`. None where it stands for several.
    own_index: int | None


@dataclass(frozen=True)
class Columns:
    """An input without columns of its own, such as an image beside a table, counts as one.

    So does a text, whose forms are always swapped together.
    """

    all: list[Column]
    #: For each input, the index in `all` of each place on its last axis.
    places: list[Tensor]
    #: For each input, what it is padded with, if its samples differ in length.
    paddings: list[int | None]

    @classmethod
    def of(cls, inputs: Sequence[ExplainedInput]) -> Self:
        columns: list[Column] = []
        places: list[Tensor] = []
        forms = [(explained.spec.kind, explained.spec.field) for explained in inputs]
        for number, explained in enumerate(inputs):
            if (first_form := forms.index(forms[number])) < number:
                places.append(places[first_form])
                continue
            places.append(len(columns) + torch.tensor(explained.columns))
            columns += [Column(name, number, index) for index, name in enumerate(explained.names)]
        return cls(columns, places, [explained.padding for explained in inputs])

    def __len__(self) -> int:
        return len(self.all)

    def keeping(self, kept: set[int]) -> "Columns":
        """With each input's other columns joined into one."""
        columns: list[Column] = []
        new_index = torch.zeros(len(self), dtype=torch.int64)
        for number, places in enumerate(self.places):
            of_input = [at for at in places.unique().tolist() if self.all[at].input == number]
            others = [index for index in of_input if index not in kept]
            if len(others) == 1:
                others = []
            for index in sorted(set(of_input) - set(others)):
                new_index[index] = len(columns)
                columns.append(self.all[index])
            if others:
                new_index[others] = len(columns)
                columns.append(Column(f"({counted(len(others), 'other column')})", number, None))
        return Columns(columns, [new_index[places] for places in self.places], self.paddings)

    def differ(self, own: Samples, others: Samples) -> Tensor:
        """Samples x columns: where a swap would change anything. `own` may be a single sample."""
        counts = torch.zeros(len(others), len(self))
        for places, mine, theirs in self._pairs(own, others):
            differs = (mine != theirs).reshape(len(others), -1, len(places)).any(1)
            counts.index_add_(1, places, differs.cpu().float())
        return counts > 0

    def mixed(self, own: Samples, others: Samples, is_own: Tensor) -> Samples:
        """`is_own` is samples x columns. `own` may be a single sample."""
        tensors = []
        for places, mine, theirs in self._pairs(own, others):
            mask = is_own[:, None, places].to(mine.device)
            mine, by_place = (
                values.reshape(len(values), -1, len(places)) for values in (mine, theirs)
            )
            tensors.append(torch.where(mask, mine, by_place).reshape(theirs.shape))
        count = len(self.places)
        return Samples([tensors[start : start + count] for start in range(0, len(tensors), count)])

    def _pairs(self, own: Samples, others: Samples) -> list[tuple[Tensor, Tensor, Tensor]]:
        """For each input of each run: its places, and its two tensors."""
        pairs = [
            (places, *_of_one_length(pair, padding))
            for of_run in zip(own.inputs, others.inputs, strict=True)
            for places, padding, *pair in zip(self.places, self.paddings, *of_run, strict=True)
        ]
        for places, mine, theirs in pairs:
            if mine.shape[1:] != theirs.shape[1:]:
                raise FeedlineError(
                    f"This run cannot be explained: samples differ in the shape of "
                    f"{self.all[places[0]].name}, so one cannot take another's."
                )
        return pairs


def _of_one_length(pair: list[Tensor], padding: int | None) -> tuple[Tensor, Tensor]:
    first, second = pair
    if padding is None:
        return first, second
    lacking = first.shape[1] - second.shape[1]
    return (
        functional.pad(first, (0, max(-lacking, 0)), value=padding),
        functional.pad(second, (0, max(lacking, 0)), value=padding),
    )
