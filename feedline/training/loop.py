"""The training loop, for one process or many."""

import copy
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from itertools import islice
from typing import Any

import torch

from feedline.config.schema import Config, to_plain
from feedline.data.loading.data import Data
from feedline.data.loading.loader import Batch
from feedline.errors import FeedlineError
from feedline.reporting.report import Report
from feedline.runs.checkpoints import Checkpoints
from feedline.runs.progress import State, seconds_of
from feedline.runtime.ranks import Ranks
from feedline.runtime.signals import Stop, StopRequests
from feedline.runtime.terminal import Progress
from feedline.training.evaluate import evaluate
from feedline.training.freezing import Stages
from feedline.training.losses import Readout
from feedline.training.step import Stepper

#: Given the number of each validation and its score, of which more is better. True ends the run.
OnValidation = Callable[[int, float], bool]


@dataclass
class Loop:
    config: Config
    data: Data
    stepper: Stepper
    stages: Stages
    state: State
    ranks: Ranks
    report: Report
    checkpoints: Checkpoints
    stop_requests: StopRequests
    on_validation: OnValidation | None = None

    def __post_init__(self) -> None:
        trainer = self.config.trainer
        steps_per_epoch = -(-len(self.data.train) // trainer.accumulate)
        self.total_steps = min(
            int(trainer.max_epochs) * steps_per_epoch, trainer.max_steps or 2**63
        )
        self._losses: list[torch.Tensor] = []
        self._unwritten: tuple[Readout, State, int, float] | None = None
        self._samples_since_log = 0
        self._is_out_of_time = self.state.total_seconds >= seconds_of(trainer.max_time)
        self._clock = self._saved_at = time.perf_counter()

    def run(self) -> None:
        state = self.state
        self.stop_requests.is_watched = True
        try:
            while not self.why_it_ended():
                if self._train_epoch():
                    self._validate(ends_epoch=True)
            if state.validated_step < state.step:
                self._validate(ends_epoch=state.batch >= len(self.data.train))
        finally:
            self.stop_requests.is_watched = False

    def why_it_ended(self) -> str | None:
        state, trainer = self.state, self.config.trainer
        monitor, patience = self.stepper.task.monitor, trainer.early_stopping or math.inf
        reasons = {
            "trainer.max_epochs": state.epoch >= int(trainer.max_epochs),
            "trainer.max_steps": state.step >= (trainer.max_steps or math.inf),
            "trainer.early_stopping": state.stale_rows(monitor) >= patience,
            "trainer.max_time": self._is_out_of_time,
            "pruning": state.is_pruned,
        }
        return next((reason for reason, holds in reasons.items() if holds), None)

    def _train_epoch(self) -> bool:
        """Says whether the epoch reached its end."""
        state, trainer = self.state, self.config.trainer
        loader, _ = self.stages.enter(state.epoch, self._agree)
        batches = loader.batches(state.epoch, state.batch)
        title = f"Epoch {state.epoch + 1}/{trainer.max_epochs}"
        done = min(state.batch * loader.batch_size, loader.samples)
        self.stepper.forward.model.train()
        self._clock = time.perf_counter()
        with Progress(title, loader.samples, done) as bar:
            while group := self._next_group(batches):
                # Ahead of the step, so that a run that was stopped in a validation repeats it.
                if self._validation_is_due():
                    self._validate(ends_epoch=False)
                    if self.why_it_ended():
                        return False
                    self.stepper.forward.model.train()
                bar.advance(self._step(group))
                self._after_step()
                if self._is_out_of_time or state.step == trainer.max_steps:
                    return False
        return True

    def _next_group(self, batches: Iterator[Batch]) -> list[Batch]:
        asked_at = time.perf_counter()
        group = list(islice(batches, self.config.trainer.accumulate))
        self.state.wait_seconds += time.perf_counter() - asked_at
        return group

    def _step(self, group: list[Batch]) -> int:
        """Gives the number of samples, on all ranks together."""
        state, samples = self.state, sum(batch.size for batch in group)
        if state.step == 0:
            self.report.first_batch(group[0])
        ends_epoch = state.batch + len(group) >= len(self.data.train)
        logs = ends_epoch or (state.step + 1) % self.config.trainer.log_every == 0
        self._losses.append(self.stepper(group, state.step, self.total_steps, measure=logs))
        state.step, state.batch = state.step + 1, state.batch + len(group)
        state.samples += samples
        self._samples_since_log += samples
        if logs:
            self._log()
        return samples

    def _validation_is_due(self) -> bool:
        every, state = self.config.trainer.val_every, self.state
        return bool(every and state.step % every == 0 and state.validated_step < state.step)

    def _after_step(self) -> None:
        state, trainer = self.state, self.config.trainer
        self.report.after_step()
        now = self._tick(is_training=True)
        # Clocks and signals differ from rank to rank, and all must act at the same step.
        is_late, is_time_to_save = self._agree(
            state.total_seconds >= seconds_of(trainer.max_time),
            now - self._saved_at > 60 * trainer.checkpoint_minutes,
        )
        self._is_out_of_time = is_late
        is_due = is_time_to_save or (
            trainer.checkpoint_every and state.step % trainer.checkpoint_every == 0
        )
        will_validate = self._validation_is_due() or state.batch >= len(self.data.train)
        if is_due and not will_validate:
            self._save(["last"])

    def _agree(self, *flags: bool) -> list[bool]:
        """Whether any rank has each flag. If any was asked to stop, all save and do."""
        asked, *agreed = self.ranks.add_up([self.stop_requests.number > 0, *flags])
        if asked:
            self._save(["last"])
            raise Stop(max(self.ranks.gather(self.stop_requests.number)))
        return list(map(bool, agreed))

    def _tick(self, *, is_training: bool) -> float:
        now = time.perf_counter()
        self.state.total_seconds += now - self._clock
        self.state.train_seconds += (now - self._clock) * is_training
        self._clock = now
        return now

    def _log(self) -> None:
        self._write_log()
        assert self.stepper.gradient_norm is not None
        readout = Readout([*self._losses, self.stepper.gradient_norm])
        rate = self.stepper.optimizer.param_groups[0]["lr"]
        self._unwritten = readout, copy.copy(self.state), self._samples_since_log, rate
        self._losses, self._samples_since_log = [], 0
        if readout.is_at_hand:
            self._write_log()

    def _write_log(self) -> None:
        if self._unwritten:
            (readout, then, samples, rate), self._unwritten = self._unwritten, None
            *losses, gradient_norm = readout.read()
            loss = self._add_losses(losses, then.step) / samples
            self.report.log_step(then, loss, rate, gradient_norm)

    def _fold_losses(self) -> None:
        self._write_log()
        if self._losses:
            losses, self._losses = self._losses, []
            self._add_losses(Readout(losses).read(), self.state.step)

    def _add_losses(self, losses: list[float], last_step: int) -> float:
        """One by one, so that when it happens changes nothing."""
        losses = self.ranks.add_up(losses)
        for step, loss in enumerate(losses, last_step - len(losses) + 1):
            if not math.isfinite(loss):
                raise _diverged(f"The loss is {loss} at step {step:,}")
            self.state.loss_sum += loss
        return sum(losses)

    def _validate(self, *, ends_epoch: bool) -> None:
        state, task = self.state, self.stepper.task
        if not state.samples:
            raise FeedlineError("An epoch had no samples. Check the sampler.")
        self._fold_losses()
        scores: dict[str, float] = {}
        if len(self.data.val):
            _, loader = self.stages.enter(state.epoch, self._agree)
            with self.stepper.average.in_place():
                found = evaluate(
                    self.stepper.forward, task, loader, self.ranks, "Validating", self._agree
                )
            scores = found.scores
            if not math.isfinite(scores["loss"]):
                raise _diverged(f"The validation loss is {scores['loss']} at step {state.step:,}")
            if state.more_is_better is None:
                state.more_is_better = task.more_is_better(found.targets)
        is_best = state.add_row(scores, task.monitor)
        if ends_epoch:
            state.epoch, state.batch = state.epoch + 1, 0
        if self.on_validation and scores:
            score = scores[task.monitor] if state.more_is_better else -scores[task.monitor]
            lags = self.on_validation(len(state.history), score)
            state.is_pruned = lags and state.step < self.total_steps
        self._tick(is_training=False)
        self.report.row(state, is_best)
        # The best first: a run that is killed between the two writes it again.
        self._save(["best", "last"] if is_best else ["last"])

    def _save(self, names: list[str]) -> None:
        self._fold_losses()
        self._samples_since_log = 0
        if not all(one.isfinite().all() for one in self.stepper.forward.model.parameters()):
            raise _diverged(f"The weights are not finite at step {self.state.step:,}")
        if self.ranks.is_main:
            self.report.flush()
            with self.stepper.average.in_place():
                self.checkpoints.save(names, self._checkpoint())
        self._saved_at = self._tick(is_training=False)

    def _checkpoint(self) -> dict[str, Any]:
        return {
            "model": self.stepper.forward.model.state_dict(),
            "before_averaging": self.stepper.average.state_dict(),
            "config": to_plain(self.config),
            "classes": self.data.classes,
            "data": self.data.state_dict(),
            "optimizer": self.stepper.optimizer.state_dict(),
            "scaler": self.stepper.scaler.state_dict(),
            # All that is random follows from these two.
            "random": {"seed": self.config.seed, "step": self.state.step},
            "progress": asdict(self.state),
            "code": self.report.code,
        }


def _diverged(what: str) -> FeedlineError:
    return FeedlineError(
        f"{what}, so the run stops. No checkpoint has such weights. Lower optimizer.lr, set "
        "trainer.clip_grad_norm=1, or look for NaN in the inputs."
    )
