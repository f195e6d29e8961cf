"""One number for each sample, or several, in the user's units."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from feedline.config.schema import DatasetConfig
from feedline.data.columns.moments import Moments
from feedline.data.columns.positions import present
from feedline.data.columns.rows import Rows
from feedline.data.spec import TargetScale
from feedline.data.targets.base import TargetCodec
from feedline.data.targets.stored import MOST_NUMBERS_AS_CLASSES, TARGET, StoredTargets

log = logging.getLogger(__name__)
_SEVERAL = "it has several numbers"
_FLOAT32_DIGITS, _FLOAT64_DIGITS = 8, 17
#: From about here on, float32 no longer holds every whole number.
_LARGEST_IN_FLOAT32 = 1e7
#: With a mean this many times its spread, float32 keeps only four digits of what varies.
_MEAN_PER_SPREAD_FOR_FLOAT64 = 1e3
#: And with this many times, only two.
_MEAN_PER_SPREAD_THAT_COLLAPSES = 1e5
#: The range of a column is seldom more than this many standard deviations.
_DEVIATIONS_IN_A_RANGE = 10


@dataclass(frozen=True, kw_only=True)
class NumberTarget(TargetCodec):
    can_be_forecast = True
    leak_threshold = 0.98

    #: Whether batches carry the targets as float64 too.
    is_exact: bool = False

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
        target = super().fit(stored, config, _SEVERAL if stored.are_rows else reason)
        if config.reads_as_version_1:
            return target
        values = stored.values if target.value_map is None else target.value_map.meanings
        lowest = np.fmin.reduce(values, axis=0, initial=np.inf)
        highest = np.fmax.reduce(values, axis=0, initial=-np.inf)
        size = np.maximum(np.abs(lowest), np.abs(highest))
        spread = (highest - lowest) / _DEVIATIONS_IN_A_RANGE
        return replace(target, is_exact=needs_float64(size, spread))

    def assemble_exact(self, rows: Rows) -> np.ndarray | None:
        return self.numbers(rows.columns[TARGET]) if self.is_exact else None

    def scale(self, stored: Iterable[np.ndarray]) -> TargetScale:
        moments, encode = Moments(), self.numbers if self.is_exact else self.encode
        for piece in stored:
            values = piece[present(piece)]
            if len(values):
                moments.add(encode(values).reshape(len(values), -1))
        return moments.mean.tolist(), moments.std.tolist()


def needs_float64(mean: ArrayLike, spread: ArrayLike) -> bool:
    """Whether any target is too large for float32, or varies too little for its size."""
    limit = np.minimum(_LARGEST_IN_FLOAT32, np.multiply(spread, _MEAN_PER_SPREAD_FOR_FLOAT64))
    return bool((np.abs(mean) > limit).any())


def warn_if_float32_collapses(scale: TargetScale, receiver: str) -> None:
    """For code of the user's, which is given the targets as float32."""
    mean, std = scale
    if (np.abs(mean) > np.multiply(std, _MEAN_PER_SPREAD_THAT_COLLAPSES)).any():
        log.warning(
            f"The target varies too little for its size: {receiver} has it as float32, which "
            "keeps only seven digits. Subtract a constant from it."
        )


def digits_to_write(scale: TargetScale) -> int:
    """The significant digits of a predicted number in a table."""
    return _FLOAT64_DIGITS if needs_float64(*scale) else _FLOAT32_DIGITS
