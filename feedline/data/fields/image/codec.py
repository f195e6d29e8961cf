"""Images as an input: fitted to one size, augmented, and normalised once."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from feedline.data.columns.moments import Moments
from feedline.data.columns.rows import Rows
from feedline.data.fields.array import stack
from feedline.data.fields.base import TrainingRows
from feedline.data.fields.image.decoding import with_channels
from feedline.data.fields.image.settings import ImageSettings
from feedline.data.spec import InputSpec
from feedline.errors import FeedlineError
from feedline.runtime.buffers import Buffers
from feedline.runtime.randomness import PrivateRandom, key, seed_globals

_MEASURED_IMAGES = 512


class ImageInput:
    _scale: torch.Tensor
    _offset: torch.Tensor

    def __init__(
        self, column: str, name: str, settings: ImageSettings, *, as_bytes: bool = False
    ) -> None:
        if as_bytes and (settings.augment.color or settings.augment.erase):
            raise FeedlineError("uint8=True needs augment.color=0 and augment.erase=0.")
        self.column, self.settings, self._as_bytes = column, settings, as_bytes
        self._placed, self._floats = Buffers(), Buffers()
        self.is_uniform = not settings.keeps_size
        self.is_heavy = bool(settings.is_resized or settings.fixed or settings.random)
        self.is_heavy |= settings.augment.crop < 1
        self.spec = InputSpec(name, "image", (settings.channels, *settings.size))

    def measure(self, training_rows: TrainingRows) -> None:
        mean, std = self.settings.mean, self.settings.std
        if mean is None or std is None:
            moments = Moments()
            for rows in training_rows(_MEASURED_IMAGES):
                pixels = self._place(
                    self._transformed(rows, None), self.settings.size, rows.ids, None
                )
                moments.add(
                    pixels.reshape(-1, self.settings.channels)[:: 1 + pixels[0].size // 4096]
                )
            mean = (moments.mean / 255).round(4).tolist() if mean is None else mean
            std = np.maximum(moments.std / 255, 0.01).round(4).tolist() if std is None else std
        self.load_state_dict({"mean": mean, "std": std})

    def assemble(self, rows: Rows, seed: int | None, locate: Callable[[int], str]) -> np.ndarray:
        images, size = self._transformed(rows, seed), self.settings.size
        if self.settings.keeps_size:
            remedy = "Set dataset.image_size to a size, or give a loader.collate_fn."
            images = stack(images, rows.ids, locate, self.spec.name, remedy)
            size = images.shape[1:3]
        return self._place(images, size, rows.ids, seed)

    def _place(self, images: Any, size: Any, ids: np.ndarray, seed: int | None) -> np.ndarray:
        augment = self.settings.augment_for(seed)
        return augment.place(images, size, ids, key(seed), empty=self._placed.empty)

    def moved(self, batch: torch.Tensor, ids: np.ndarray, seed: int | None) -> torch.Tensor:
        """What `assemble` does, for images that are on the device in their final size."""
        return self.settings.augment_for(seed).moved(batch, ids, key(seed))

    def _transformed(self, rows: Rows, seed: int | None) -> Any:
        images, settings = rows.columns[self.column], self.settings
        transforms = [settings.fixed, None if seed is None else settings.random]
        if any(transforms):
            images = list(images)
            with PrivateRandom():
                for row, position in enumerate(rows.ids.tolist()):
                    seed_globals(key("transform", seed, position))
                    images[row] = with_channels(images[row], settings.source_channels)
                    for transform in filter(None, transforms):
                        images[row] = transform(images[row])
        if isinstance(images, np.ndarray) and images.shape[3] == settings.channels:
            return images
        return [with_channels(image, settings.channels) for image in images]

    def finish(self, batch: torch.Tensor, ids: np.ndarray, seed: int | None) -> torch.Tensor:
        augment = self.settings.augment_for(seed)
        images = batch.permute(0, 3, 1, 2)
        if self._as_bytes:
            return images.round().clamp(0, 255).byte() if images.is_floating_point() else images
        if batch.is_cpu:
            images = torch.from_numpy(self._floats.empty(images.shape, np.float32)).copy_(images)
        else:
            images = images.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
        if augment.color:
            images = augment.recolor(images, ids, key(seed))
        if self._scale.device != batch.device:
            self._scale, self._offset = self._scale.to(batch.device), self._offset.to(batch.device)
        images.mul_(self._scale).sub_(self._offset)
        return augment.blank(images, ids, key(seed)) if augment.erase else images

    def pixels(self, images: torch.Tensor) -> torch.Tensor:
        """A finished batch back on the scale from 0 to 1, to look at."""
        return ((images.cpu() + self._offset.cpu()) / self._scale.cpu() / 255).clamp(0, 1)

    def describe(self) -> list[tuple[str, str]]:
        mean, std = (", ".join(f"{one:.3g}" for one in self._state[of]) for of in ("mean", "std"))
        random = "augment.transform" if self.settings.random else self.settings.augment.describe()
        return [
            ("Images", self.settings.describe()),
            ("Normalised", f"mean {mean}; std {std}"),
            ("Augmented", random),
        ]

    def state_dict(self) -> dict[str, Any]:
        return self._state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        channels = self.settings.channels
        for name in ("mean", "std"):
            if np.size(state[name]) not in (1, channels):
                raise FeedlineError(
                    f"dataset.{name} has {np.size(state[name])} values, but the images have "
                    f"{channels} channels. Give one value, or set dataset.channels."
                )
        mean, std = (np.broadcast_to(state[name], channels) for name in ("mean", "std"))
        self._state = {"mean": mean.tolist(), "std": std.tolist(), **self.settings.state_dict()}
        self._scale = torch.tensor(1 / (255 * std), dtype=torch.float32).view(-1, 1, 1)
        self._offset = torch.tensor(mean / std, dtype=torch.float32).view(-1, 1, 1)
