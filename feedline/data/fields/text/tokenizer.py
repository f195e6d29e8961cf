"""What the text codec asks of each form in which a model may take a text."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from feedline.data.columns.rows import Column
from feedline.data.fields.base import State, TrainingRows
from feedline.data.spec import InputSpec

#: From a batch of stored values to the indices that a model takes, padded to the longest.
ToIndices = Callable[[Column], np.ndarray]


class Tokenizer(ABC):
    """One serves all text columns of a sample, so that a model can compare them."""

    @abstractmethod
    def encode(self, texts: Sequence[str]) -> tuple[list[np.ndarray], np.ndarray]:
        """What is stored of each text, and which of the texts were cut."""

    @abstractmethod
    def store_key(self) -> object: ...

    @abstractmethod
    def fit(self, training_rows: TrainingRows, columns: Sequence[str]) -> State: ...

    @abstractmethod
    def spec(self, name: str, state: State) -> InputSpec: ...

    @abstractmethod
    def to_indices(self, state: State) -> ToIndices: ...

    @abstractmethod
    def describe(self, state: State) -> str: ...

    @property
    @abstractmethod
    def limit(self) -> str:
        """Where a text is cut, and the key that says so."""
