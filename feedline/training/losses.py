"""Brings each step's loss from the device to the log, without making the host wait for it."""

import copy
import math
from dataclasses import dataclass

import torch
from torch import Tensor

from feedline.errors import FeedlineError
from feedline.reporting.report import Report
from feedline.runs.progress import TrainingProgress
from feedline.runtime.distributed.ranks import Ranks


class Readout:
    """A copy to the host that queues behind the steps so far. Read later, it costs no wait."""

    def __init__(self, values: list[Tensor]) -> None:
        stacked = torch.stack(values)
        self._values = stacked.to("cpu", non_blocking=stacked.is_cuda)
        self._arrival = torch.cuda.current_stream().record_event() if stacked.is_cuda else None

    @property
    def is_at_hand(self) -> bool:
        return self._arrival is None

    def read(self) -> list[float]:
        if self._arrival:
            self._arrival.synchronize()
        return self._values.tolist()


@dataclass(frozen=True)
class _PendingEntry:
    #: Each step's sum of losses, and then the last step's gradient norm.
    readout: Readout
    progress: TrainingProgress
    samples: int
    learning_rate: float


class LossLog:
    """Adds the losses to `progress.loss_sum`, and reports their mean at each logged step."""

    def __init__(self, progress: TrainingProgress, ranks: Ranks, report: Report) -> None:
        self._progress, self._ranks, self._report = progress, ranks, report
        self._on_device: list[Tensor] = []
        self._samples = 0
        self._pending: _PendingEntry | None = None

    def add(self, loss_sum: Tensor, samples: int) -> None:
        self._on_device.append(loss_sum)
        self._samples += samples

    def log(self, learning_rate: float, gradient_norm: Tensor) -> None:
        """On a GPU, the entry is written at the next call, when its numbers have long arrived."""
        self._write_pending()
        readout = Readout([*self._on_device, gradient_norm])
        progress = copy.copy(self._progress)
        self._pending = _PendingEntry(readout, progress, self._samples, learning_rate)
        self._on_device, self._samples = [], 0
        if readout.is_at_hand:
            self._write_pending()

    def catch_up(self) -> None:
        """Wait for every loss so far, as a validation or a checkpoint must."""
        self._write_pending()
        losses, self._on_device, self._samples = self._on_device, [], 0
        if losses:
            self._add_up(Readout(losses).read(), self._progress.step)

    def _write_pending(self) -> None:
        entry, self._pending = self._pending, None
        if entry:
            *losses, gradient_norm = entry.readout.read()
            mean_loss = self._add_up(losses, entry.progress.step) / entry.samples
            self._report.log_step(entry.progress, mean_loss, entry.learning_rate, gradient_norm)

    def _add_up(self, losses: list[float], last_step: int) -> float:
        """They are added one by one, so that the sum does not depend on when this is called."""
        losses = self._ranks.sum_over_ranks(losses)
        for step, loss in enumerate(losses, last_step - len(losses) + 1):
            if not math.isfinite(loss):
                raise diverged(f"The loss is {loss} at step {step:,}")
            self._progress.loss_sum += loss
        return sum(losses)


def diverged(symptom: str) -> FeedlineError:
    return FeedlineError(
        f"{symptom}, so the run stops. No checkpoint has such weights. Lower optimizer.lr, set "
        "trainer.clip_grad_norm=1, or look for NaN in the inputs."
    )
