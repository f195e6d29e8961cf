"""How far a run has come: everything beside the weights and the optimiser that a resume needs."""

import math
from dataclasses import dataclass, field
from typing import Any

from feedline.config.schema import TrainerConfig
from feedline.data.spec import DataSpec

# About this many rows pass through a model on a table.
_TABLE_ROWS = 400_000


@dataclass
class State:
    #: Whole epochs that are done, and batches of the next: the loader's cursor.
    epoch: int = 0
    batch: int = 0
    step: int = 0
    #: Sums since the last row of `history`.
    loss_sum: float = 0.0
    samples: int = 0
    train_seconds: float = 0.0
    wait_seconds: float = 0.0
    #: Of all training and validation so far.
    total_seconds: float = 0.0
    #: The rows of metrics.csv.
    history: list[dict[str, Any]] = field(default_factory=list)
    best_row: int | None = None
    more_is_better: bool | None = None
    is_pruned: bool = False

    @property
    def validated_step(self) -> int:
        return self.history[-1]["step"] if self.history else 0

    @property
    def best(self) -> dict[str, Any]:
        return {} if self.best_row is None else self.history[self.best_row]

    def add_row(self, scores: dict[str, float], monitor: str) -> bool:
        """Close a stretch of training. Says whether it is the best; without scores, the last is."""
        row = {
            "epoch": self.epoch + 1,
            "step": self.step,
            "train_loss": self.loss_sum / self.samples,
            **{f"val_{name}": value for name, value in scores.items()},
            "train_seconds": round(self.train_seconds, 4),
            "data_wait_seconds": round(self.wait_seconds, 4),
        }
        is_best = (
            not scores or not self.best or self._rank(row, monitor) > self._rank(self.best, monitor)
        )
        self.history.append(row)
        if is_best:
            self.best_row = len(self.history) - 1
        self.loss_sum, self.samples, self.train_seconds, self.wait_seconds = 0.0, 0, 0.0, 0.0
        return is_best

    def _rank(self, row: dict[str, Any], monitor: str) -> tuple[float, float]:
        # On a small validation set many epochs tie, and the lower loss is the better guess.
        score = row[f"val_{monitor}"] * (1 if self.more_is_better else -1)
        return -math.inf if math.isnan(score) else score, -row["val_loss"]

    def stale_rows(self, monitor: str) -> int:
        """Validations since the monitored score last improved."""
        if f"val_{monitor}" not in self.best:
            return 0
        scores = [self._rank(row, monitor)[0] for row in self.history]
        return len(scores) - 1 - scores.index(max(scores))


def auto_epochs(config: TrainerConfig, spec: DataSpec, steps_per_epoch: int) -> int:
    if config.max_steps:
        return -(-config.max_steps // steps_per_epoch)
    if [one.kind for one in spec.inputs] == ["table"] and len(spec.shape) == 1:
        return min(max(round(_TABLE_ROWS / spec.samples), 4), 40)
    return 30 if spec.samples < 500 else 20 if spec.samples < 3000 else 10


def seconds_of(duration: float | str | None) -> float:
    if not isinstance(duration, str):
        return duration or math.inf
    if ":" in duration:
        return sum(int(part) * 60**power for power, part in enumerate(duration.split(":")[::-1]))
    return float(duration[:-1]) * {"s": 1, "m": 60, "h": 3600, "d": 86400}[duration[-1]]
