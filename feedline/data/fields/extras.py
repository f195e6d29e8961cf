"""The optional parts of a field codec: a codebook, an audit, and its form in an export."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from feedline.data.columns.rows import Column, Rows
from feedline.data.spec import InputSpec
from feedline.errors import FeedlineError


class Codebook(ABC):
    """Re-encodes columns by what it has learnt from all earlier samples, in source order."""

    @abstractmethod
    def encode(self, columns: dict[str, Column], *, learn: bool) -> None:
        """Replace its columns by their encoded form. Only the scan lets it learn."""

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """Plain values, from which a scan that was cut short goes on."""

    @abstractmethod
    def checksum(self) -> str:
        """Of all values that it has learnt from. It is part of the data's fingerprint."""


@dataclass(frozen=True)
class AuditContext:
    samples: int
    #: Each position's target, as it is stored.
    targets: np.ndarray
    target_name: str | None
    has_classes: bool
    #: An input that explains more than this share of the target is a leak. None looks for none.
    leak_threshold: float | None
    #: The inputs that a model never sees for the row whose target it gives, so that none leaks.
    past_only: frozenset[str] = frozenset()
    #: A position's label as text, and each class or number in it as a text would spell it.
    label_at: Callable[[int], str | None] = lambda position: None
    names_at: Callable[[int], Sequence[str]] = lambda position: ()


class FieldAudit(ABC):
    #: The key in check.json. Of several inputs with one key, it has the first one's findings.
    key: str = ""
    #: The key under which check.json has each such input's findings, by the input's name.
    key_by_field: str = ""

    @abstractmethod
    def add(self, rows: Rows) -> None: ...

    @abstractmethod
    def findings(self) -> Any:
        """Plain values, for check.json."""

    def describe(self, findings: Any) -> list[str]:
        """Lines for the terminal."""
        return []

    def warnings(self, findings: Any) -> list[str]:
        return []


class ExportedInput:
    """An input of an exported model. This one reaches the model as it is."""

    #: The axes whose size the caller may choose.
    free_axes: tuple[int, ...] = (0,)
    #: Whether the export's script makes it of an image file.
    decodes_files = False
    #: Whether the script makes it of a text.
    takes_text = False
    #: The entry of the script's `ENCODERS` that makes it of a table's rows, if one does.
    script_encoder: str | None = None
    #: What the caller fills it with for a sample that lacks it. None if no sample may.
    missing_value: float | None = None
    #: What the export calls it, if not just `input`.
    given_name: str | None = None
    #: What to add to the message of an export that fails.
    advice = ""

    def __init__(self, spec: InputSpec) -> None:
        self.spec = spec

    @property
    def given_dtype(self) -> str:
        """Of what the caller gives."""
        return self.spec.dtype

    @property
    def given_shape(self) -> list[int | str]:
        return ["batch", *self.spec.shape]

    def preprocess(self, values: torch.Tensor) -> torch.Tensor:
        """From the caller's units to those of a training batch. It becomes part of the export."""
        return values

    def tensors(self) -> Sequence["ExportedInput"]:
        """Each tensor that the caller gives for it. A graph takes several."""
        return [self]

    def joined(self, tensors: Sequence[torch.Tensor]) -> Any:
        """The model's argument, from those tensors."""
        return self.preprocess(*tensors)

    def example(self, count: int, generator: torch.Generator) -> torch.Tensor:
        """A batch in the caller's units, to trace and to test the export with."""
        values = torch.rand(count, *self.spec.shape, generator=generator)
        if self.spec.dtype.startswith("float"):
            return values
        return torch.ones_like(values, dtype=getattr(torch, self.spec.dtype))

    def takes(self) -> str:
        """What the caller must give, in words."""
        return "the array as it was in training"

    def details(self) -> dict[str, Any]:
        """Values that the caller needs in order to give it."""
        return {}

    def files(self) -> dict[str, bytes]:
        """What is too large for `details`. Each file's name is the model's, and then its key."""
        return {}

    def values_at_once(self, outputs: int) -> int | None:
        """If samples differ in length, how many values a batch may have for modest memory."""
        return None

    def beyond_a_script(self) -> str | None:
        """Why the export's script cannot make this input, if it cannot."""
        return None

    def in_a_mix(self) -> "ExportedInput":
        """This input as one of a mixed sample's, any of which may be missing."""
        return self

    def shared_with(self, others: Sequence["ExportedInput"]) -> Sequence["ExportedInput"]:
        """This input and those of an ensemble's other members, all taking the same values."""
        for other in others:
            if (other.spec.shape, other.details()) != (self.spec.shape, self.details()):
                raise self._not_shared()
        return [self, *others]

    def _not_shared(self) -> FeedlineError:
        return FeedlineError(
            f"The runs prepare {self.spec.name} in different ways, so they cannot be one export. "
            "Name one of them with run=."
        )


def standardised(values: torch.Tensor, mean: torch.Tensor, std: torch.Tensor) -> torch.Tensor:
    """A missing value becomes the mean, as it does in training."""
    values = (values - mean) / std
    return torch.where(values.isnan(), 0.0, values)
