"""How far a run has come: everything beside the weights and the optimiser that a resume needs."""

import math
from dataclasses import dataclass, field
from typing import Any

#: One row of metrics.csv, by the names of its columns.
MetricsRow = dict[str, Any]


@dataclass
class TrainingProgress:
    #: Whole epochs that are done, and batches of the next: the loader's cursor.
    epoch: int = 0
    batch: int = 0
    step: int = 0
    #: These four are sums since the last row of `history`.
    loss_sum: float = 0.0
    samples: int = 0
    train_seconds: float = 0.0
    wait_seconds: float = 0.0
    #: Of all training and validation so far.
    total_seconds: float = 0.0
    history: list[MetricsRow] = field(default_factory=list)
    best_row: int | None = None
    more_is_better: bool | None = None
    is_pruned: bool = False

    @property
    def validated_step(self) -> int:
        return self.history[-1]["step"] if self.history else 0

    @property
    def best(self) -> MetricsRow:
        return {} if self.best_row is None else self.history[self.best_row]

    def add_row(self, scores: dict[str, float], monitor: str, *, can_choose: bool = True) -> bool:
        """Close a stretch of training. Says whether it is the best.

        The last is, without scores, or with scores that cannot choose.
        """
        row = {
            "epoch": self.epoch + 1,
            "step": self.step,
            "train_loss": self.loss_sum / self.samples,
            **{f"val_{name}": value for name, value in scores.items()},
            "train_seconds": round(self.train_seconds, 4),
            "data_wait_seconds": round(self.wait_seconds, 4),
        }
        is_best = not (scores and can_choose and self.best) or self._is_better(
            row, self.best, monitor
        )
        self.history.append(row)
        if is_best:
            self.best_row = len(self.history) - 1
        self.loss_sum, self.samples, self.train_seconds, self.wait_seconds = 0.0, 0, 0.0, 0.0
        return is_best

    def rows_since_improvement(self, monitor: str) -> int:
        if f"val_{monitor}" not in self.best:
            return 0
        qualities = [self._quality(row, monitor) for row in self.history]
        return len(qualities) - 1 - qualities.index(max(qualities))

    def _is_better(self, row: MetricsRow, other: MetricsRow, monitor: str) -> bool:
        quality, other_quality = self._quality(row, monitor), self._quality(other, monitor)
        if quality == other_quality:
            # On a small validation set many epochs tie, and the lower loss is the better guess.
            return row["val_loss"] < other["val_loss"]
        return quality > other_quality

    def _quality(self, row: MetricsRow, monitor: str) -> float:
        """The monitored score, with the sign by which more is better."""
        score = row[f"val_{monitor}"]
        if math.isnan(score):
            return -math.inf
        return score if self.more_is_better else -score
