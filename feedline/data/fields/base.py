"""One class for each kind of model input: what it measures, and how it makes a batch."""

from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np
import torch

from feedline.data.columns.rows import Rows
from feedline.data.spec import InputSpec

# Gives at most this many training rows, spread over the source; all of them for None.
TrainingRows = Callable[[int | None], Iterator[Rows]]


class Input(Protocol):
    #: Whether every sample is sure to come out in one shape.
    is_uniform: bool

    @property
    def spec(self) -> InputSpec: ...

    def measure(self, training_rows: TrainingRows) -> None: ...

    def assemble(self, rows: Rows, seed: int | None, locate: Callable[[int], str]) -> np.ndarray:
        """In a worker. `seed` is the epoch's in training, and otherwise None."""

    def finish(self, batch: torch.Tensor, ids: np.ndarray, seed: int | None) -> torch.Tensor:
        """On the device."""

    def describe(self) -> list[tuple[str, str]]: ...

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...
