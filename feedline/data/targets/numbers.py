"""One number for each sample, or several, in the user's units."""

import logging
from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from feedline.config.schema import DatasetConfig
from feedline.data.columns.moments import Moments
from feedline.data.columns.positions import present
from feedline.data.spec import TargetScale
from feedline.data.targets.base import TargetCodec
from feedline.data.targets.stored import MOST_NUMBERS_AS_CLASSES, StoredTargets

log = logging.getLogger(__name__)
_SEVERAL = "it has several numbers"
#: With a mean this many times its spread, float32 keeps only two digits of what varies.
_MOST_MEAN_PER_SPREAD = 1e5


class NumberTarget(TargetCodec):
    leak_threshold = 0.98

    @classmethod
    def default_augment(cls, config: DatasetConfig) -> dict[str, Any]:
        """A crop would change a size or a count."""
        return {"shift": 0.04}

    @classmethod
    def recognises(cls, stored: StoredTargets) -> str | None:
        if stored.are_rows:
            return None if stored.are_flags else _SEVERAL
        if not stored.are_numbers:
            return None
        distinct = stored.distinct(MOST_NUMBERS_AS_CLASSES)
        if (distinct != np.rint(distinct)).any():
            return "it holds fractions"
        if len(distinct) > MOST_NUMBERS_AS_CLASSES:
            return f"it holds over {MOST_NUMBERS_AS_CLASSES} different numbers"
        return None

    @classmethod
    def class_names(cls, stored: StoredTargets) -> list[str]:
        return []

    @classmethod
    def fit(cls, stored: StoredTargets, config: DatasetConfig, reason: str | None) -> Self:
        return super().fit(stored, config, _SEVERAL if stored.are_rows else reason)

    def scale(self, stored: Iterable[np.ndarray]) -> TargetScale:
        moments = Moments()
        lowest, highest = np.array(np.inf), np.array(-np.inf)
        for piece in stored:
            values = piece[present(piece)]
            if len(values):
                moments.add(self.encode(values).reshape(len(values), -1))
                lowest = np.minimum(lowest, values.min(axis=0))
                highest = np.maximum(highest, values.max(axis=0))
        spread = np.minimum(moments.std, highest - lowest)
        if ((np.abs(moments.mean) > _MOST_MEAN_PER_SPREAD * spread) & (spread > 0)).any():
            log.warning(
                f"{self.name} varies too little for its size: float32 keeps only seven "
                "digits. Subtract a constant from it."
            )
        return moments.mean.tolist(), moments.std.tolist()
