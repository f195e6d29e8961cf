"""What the scan has found out about every position. The splits are made from this alone."""

from dataclasses import dataclass

import numpy as np

from feedline.data.sampling.split import strata_of, stratified_sample


@dataclass(frozen=True)
class SampleIndex:
    #: The positions of each part that the data came with: `train`, and perhaps `val` and `test`.
    parts: dict[str, range]
    #: Each position's target as it is stored; NaN where there is none.
    targets: np.ndarray
    #: The text of each code among the targets.
    labels: list[str]
    #: Why each damaged position cannot be read.
    damaged: dict[int, str]
    #: With `dataset.limit`, the only positions to use.
    chosen: np.ndarray | None

    @property
    def count(self) -> int:
        return max(span.stop for span in self.parts.values())

    def is_chosen(self) -> np.ndarray:
        if self.chosen is None:
            return np.broadcast_to(True, self.count)
        return np.isin(np.arange(self.count), self.chosen)

    def is_intact(self) -> np.ndarray:
        """Which positions are chosen, and can be read."""
        is_intact = self.is_chosen().copy()
        is_intact[list(self.damaged)] = False
        return is_intact


def choose_for_trial(
    parts: dict[str, range], targets: np.ndarray | None, limit: int, *, in_order: bool
) -> np.ndarray:
    """The positions for `dataset.limit`: stratified or, `in_order`, the first of each part."""
    chosen = []
    for part, span in parts.items():
        count = limit if part == "train" else max(limit // 4, 1)
        positions = np.arange(span.start, span.stop)
        if in_order or len(span) <= count:
            chosen.append(positions[:limit])
            continue
        strata = strata_of(targets, positions)
        has_target = strata >= 0
        if has_target.any():
            positions, strata = positions[has_target], strata[has_target]
        is_chosen = stratified_sample(
            positions, np.maximum(strata, 0), count, seed=0, at_least_one=True
        )
        chosen.append(positions[is_chosen])
    return np.concatenate(chosen)
