"""The prepared data of one run."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import torch

from feedline.config.schema import Config
from feedline.data.fields.array import ArrayInput
from feedline.data.fields.base import Input
from feedline.data.fields.image.codec import ImageInput
from feedline.data.loading.batches import Assembled
from feedline.data.loading.loader import Batch, Loader
from feedline.data.loading.resident import Resident
from feedline.data.reading.access import Supply
from feedline.data.sampling.splits import Sides
from feedline.data.spec import DataSpec


@dataclass
class Data:
    """What `feedline.load` gives. A side that the data does not have is an empty loader."""

    train: Loader
    val: Loader
    test: Loader
    spec: DataSpec
    #: With every `auto` about the data settled.
    config: Config
    inputs: list[Input]
    sides: Sides
    supply: Supply
    #: The mean and standard deviation of each regression target in training.
    target_scale: tuple[list[float], list[float]]
    fingerprint: dict[str, Any]
    stop_workers: Callable[[], None]

    @property
    def classes(self) -> list[str]:
        return list(self.spec.classes)

    @property
    def skipped(self) -> dict[int, str]:
        """Why each damaged sample was left out, by its position."""
        return self.supply.survey.damaged

    @property
    def samples(self) -> dict[str, int]:
        counts = {side: len(positions) for side, positions in self.sides.positions.items()}
        return counts | {"skipped": len(self.skipped) + self.sides.without_target}

    @property
    def notes(self) -> list[str]:
        """What was inferred or left out."""
        return [*self.supply.source.notes, *self.sides.notes]

    def look_at(self, positions: np.ndarray) -> Iterator[Batch]:
        """Some samples, in source order, as validation sees them."""
        return self.val.over(self.supply.feed(positions, None), alone=True).batches()

    def in_source_order(self, side: str) -> Loader:
        """Each of a side's samples once, as validation would see it."""
        return self.val.over(self.supply.feed(self.sides.positions[side], None), alone=False)

    @property
    def varies_by_epoch(self) -> bool:
        """Whether a training sample may look different the next time."""
        images = [one.settings for one in self.inputs if isinstance(one, ImageInput)]
        is_augmented = any(one.random or one.augment != one.augment_for(None) for one in images)
        return is_augmented or self.supply.source.runs_user_code

    def with_features(self, found: list[Any], device: torch.device) -> tuple[Loader, Loader]:
        """The training and the validation loader on arrays of ids, features, targets and sizes."""
        ids, features, targets, sizes = found
        tensors = [torch.as_tensor(one, device=device) for one in (features, targets)]
        made = Assembled(ids, tensors[:1], tensors[1], sizes)
        resident = Resident(made, [ArrayInput("", "features", features[:1])])
        return self.train.drawing_on(resident), self.val.drawing_on(resident)

    def state_dict(self) -> dict[str, Any]:
        return {
            "spec": asdict(self.spec),
            "target": self.sides.target and self.sides.target.name,
            "target_scale": self.target_scale,
            "fields": [(one.name, one.kind) for one in self.supply.source.inputs],
            "inputs": [one.state_dict() for one in self.inputs],
            "inferred": self.supply.source.inferred,
            "plan": asdict(self.supply.plan),
            "fingerprint": self.fingerprint,
        }

    def close(self) -> None:
        """End the workers and let go of the store. It also happens when the data is collected."""
        self.stop_workers()
        self.supply.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
