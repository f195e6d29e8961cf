"""A table in an exported model."""

from typing import Any

import torch

from feedline.data.fields.base import State
from feedline.data.fields.extras import ExportedInput, standardised
from feedline.data.spec import InputSpec

#: The keys of the state that say what each value in a row means.
MEANING = ("numbers", "categories", "vocabularies")


class ExportedTable(ExportedInput):
    def __init__(self, spec: InputSpec, state: State) -> None:
        super().__init__(spec)
        self._state = state
        # Category indices pass through unchanged.
        self._mean = torch.tensor([*state["mean"], *(0.0 for _ in spec.categories)])
        self._std = torch.tensor([*state["std"], *(1.0 for _ in spec.categories)])

    def preprocess(self, values: torch.Tensor) -> torch.Tensor:
        return standardised(values, self._mean, self._std)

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
        return {key: self._state[key] for key in MEANING}
