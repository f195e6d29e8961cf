"""A table in an exported model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from feedline.data.columns.categories import places_among
from feedline.data.fields.base import State
from feedline.data.fields.extras import ExportedInput, standardised
from feedline.data.spec import InputSpec

#: The keys of the state that say what each value in a row means.
MEANING = ("numbers", "categories", "vocabularies")
#: A model may tell two quantiles apart that are this many standard deviations from each other.
_LEAST_QUANTILE_GAP = 1e-3
#: float32 may move a value by this share of the way from one quantile to the next.
_MOST_ROUNDING = 1e-3
#: In standard deviations. Means are taken of values in float32.
_NOISE_OF_A_MEAN = 3e-8


class ExportedTable(ExportedInput):
    script_encoder = "columns"

    def __init__(self, spec: InputSpec, state: State, members: Sequence[State] = ()) -> None:
        """`members` are the states of a whole ensemble. The caller's indices are for them all."""
        super().__init__(spec)
        self._state, members = state, members or [state]
        self._is_exact = any(map(_needs_float64, members))
        # Category indices pass through unchanged.
        dtype = torch.float64 if self._is_exact else torch.float32
        means = [*map(_shortest, state["mean"], state["std"]), *(0.0 for _ in spec.categories)]
        self._mean = torch.tensor(means, dtype=dtype)
        rests = [0.0 if self._is_exact else _lost_in_float32(mean) for mean in means]
        self._rest_of_mean = torch.tensor(rests, dtype=dtype)
        self._std = torch.tensor([*state["std"], *(1.0 for _ in spec.categories)], dtype=dtype)
        by_column = zip(*(member["vocabularies"] for member in members), strict=True)
        self._vocabularies = [
            list(dict.fromkeys(value for vocabulary in of_members for value in vocabulary))
            for of_members in by_column
        ]
        self._own_indices = None
        if self._vocabularies != state["vocabularies"]:
            self._own_indices = _index_table(self._vocabularies, state["vocabularies"])

    @property
    def given_dtype(self) -> str:
        return "float64" if self._is_exact else self.spec.dtype

    def preprocess(self, values: torch.Tensor) -> torch.Tensor:
        values = standardised(values - self._mean, self._rest_of_mean, self._std)
        if self._is_exact:
            values = values.float()
        if self._own_indices is None:
            return values
        (indices, starts), numbers = self._own_indices, len(self.spec.numbers)
        categories = indices[values[..., numbers:].long() + starts]
        return torch.cat([values[..., :numbers], categories], dim=-1)

    def example(self, count: int, generator: torch.Generator) -> torch.Tensor:
        values = self._mean + self._std * super().example(count, generator)
        values[..., len(self.spec.numbers) :].round_()
        return values

    def takes(self) -> str:
        return (
            "the `numbers` in their own units, NaN where missing; then for each of `categories` "
            "its place in that vocabulary, counted from 1, or 0 for any other value"
        )

    def details(self) -> dict[str, Any]:
        return {key: self._state[key] for key in MEANING} | {"vocabularies": self._vocabularies}

    def shared_with(self, others: Sequence[ExportedInput]) -> Sequence[ExportedInput]:
        """Each member has the vocabularies and the statistics of its own training rows."""
        tables = [self]
        for other in others:
            is_alike = other.spec.column_names == self.spec.column_names
            if not (isinstance(other, ExportedTable) and is_alike):
                raise self._not_shared()
            tables.append(other)
        states = [table._state for table in tables]
        return [ExportedTable(table.spec, table._state, states) for table in tables]


def _shortest(mean: float, std: float) -> float:
    """The mean without the noise of its sum.

    A value that equals it must become exactly 0, as in training, since a model may test for that.
    """
    decimals = (float(f"{mean:.{digits}g}") for digits in range(1, 17))
    return next((short for short in decimals if abs(short - mean) < _NOISE_OF_A_MEAN * std), mean)


def _lost_in_float32(mean: float) -> float:
    """It is subtracted in a second step, unless a value that equals the mean loses as much."""
    rounded = np.float32(mean)
    return 0.0 if float(str(rounded)) == mean else mean - float(rounded)


def _needs_float64(state: State) -> bool:
    """Whether float32 would blur the training values, as it does the seconds of a Unix time."""
    if not state["numbers"]:
        return False
    mean, std = np.array(state["mean"])[:, None], np.array(state["std"])[:, None]
    # The first runs kept no quantiles.
    quantiles = np.array(state.get("quantiles") or [[-1, 0, 1]])
    values = mean + std * quantiles
    rounding = np.abs(values - values.astype(np.float32)) / std
    gaps = np.diff(quantiles).clip(min=_LEAST_QUANTILE_GAP)
    return bool((np.maximum(rounding[:, :-1], rounding[:, 1:]) > _MOST_ROUNDING * gaps).any())


def _index_table(
    shared: list[list[str]], own: list[list[str]]
) -> tuple[torch.Tensor, torch.Tensor]:
    """A member's index for every shared one of every column, and where each column starts."""
    indices: list[int] = []
    starts: list[int] = []
    for values, vocabulary in zip(shared, own, strict=True):
        starts.append(len(indices))
        indices += [0, *(places_among(vocabulary, values) + 1).tolist()]
    return torch.tensor(indices, dtype=torch.float32), torch.tensor(starts)
