"""The training loop, for one process or many."""

import math
import time
from collections.abc import Callable, Iterator
from itertools import islice

import torch

from feedline.data.loading.loader import Batch, Loader
from feedline.data.sampling.order import ceil_div
from feedline.errors import FeedlineError
from feedline.reporting.report import Report, RunState
from feedline.runs.checkpoints import Checkpoints
from feedline.runs.format.checkpoint import Checkpoint
from feedline.runtime.distributed.ranks import Ranks
from feedline.runtime.signals import Stop, StopRequests
from feedline.runtime.terminal import Progress
from feedline.tasks.scoring.evaluator import Evaluation
from feedline.training.batch_norm import refresh_batch_norms
from feedline.training.evaluate import run_model
from feedline.training.losses import LossLog, diverged
from feedline.training.setup.build import Setup

#: Given the number of each validation and its score, of which more is better. True ends the run.
OnValidation = Callable[[int, float], bool]
_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86400}


class Trainer:
    def __init__(
        self,
        run: RunState,
        setup: Setup,
        ranks: Ranks,
        report: Report,
        stop_requests: StopRequests,
        checkpoints: Checkpoints,
        on_validation: OnValidation | None = None,
        last_step: int | None = None,
        keep_outputs: Callable[[Evaluation, Evaluation], None] | None = None,
    ) -> None:
        """`last_step` ends the run part of the way through its schedule.

        `keep_outputs` is given each validation's outputs as they came, and as they were scored.
        """
        self._run, self._data, self._progress = run, run.data, run.progress
        self._config = run.config.trainer
        self._step, self._freezing, self._weighing = setup.step, setup.freezing, setup.weighing
        self._ranks, self._report = ranks, report
        self._stop_requests, self._on_validation = stop_requests, on_validation
        self._checkpoints, self._keep_outputs = checkpoints, keep_outputs
        self._losses = LossLog(run.progress, ranks, report)
        self._batches_per_epoch = len(run.data.train)
        steps_per_epoch = ceil_div(self._batches_per_epoch, self._config.accumulate)
        self._total_steps = int(self._config.max_epochs) * steps_per_epoch
        if self._config.max_steps:
            self._total_steps = min(self._total_steps, self._config.max_steps)
        self._last_step = last_step or self._config.max_steps or math.inf
        self._max_seconds = _seconds(self._config.max_time)
        self._is_out_of_time = run.progress.total_seconds >= self._max_seconds
        self._clock = self._saved_at = time.perf_counter()

    def fit(self) -> None:
        progress = self._progress
        with self._stop_requests.deferred():
            if self._weighing:
                self._weighing.apply(self._stop_if_asked)
            while not self.why_it_ended():
                if self._train_epoch():
                    self._validate(ends_epoch=True)
            if progress.validated_step < progress.step:
                self._validate(ends_epoch=self._is_at_end_of_epoch)

    def why_it_ended(self) -> str | None:
        progress, config = self._progress, self._config
        stale_rows = progress.rows_since_improvement(self._run.task.monitor)
        reasons = {
            "trainer.max_epochs": progress.epoch >= int(config.max_epochs),
            "trainer.max_steps": progress.step >= self._last_step,
            "trainer.early_stopping": stale_rows >= float(config.early_stopping or math.inf),
            "trainer.max_time": self._is_out_of_time,
            "pruning": progress.is_pruned,
        }
        return next((reason for reason, holds in reasons.items() if holds), None)

    def _train_epoch(self) -> bool:
        """Says whether the epoch reached its end."""
        progress, config = self._progress, self._config
        loader, _ = self._loaders()
        batches = loader.batches(progress.epoch, progress.batch)
        title = f"Epoch {progress.epoch + 1}/{config.max_epochs}"
        samples_done = min(progress.batch * loader.batch_size, loader.samples)
        self._run.model.train()
        self._clock = time.perf_counter()
        with Progress(title, loader.samples, samples_done) as bar:
            while step_batches := self._take_for_step(batches):
                # It comes ahead of the step, so that a run that was stopped in it repeats it.
                if self._is_validation_due:
                    self._validate(ends_epoch=False)
                    if self.why_it_ended():
                        return False
                    self._run.model.train()
                bar.advance(self._train_step(step_batches))
                self._after_step()
                if self._is_out_of_time or progress.step == self._last_step:
                    return False
        return True

    def _loaders(self) -> tuple[Loader, Loader]:
        """For training and for validation, in the current epoch."""
        if self._freezing:
            return self._freezing.enter(self._progress.epoch, self._stop_if_asked)
        return self._data.train, self._data.val

    def _take_for_step(self, batches: Iterator[Batch]) -> list[Batch]:
        asked_at = time.perf_counter()
        taken = list(islice(batches, self._config.accumulate))
        self._progress.wait_seconds += time.perf_counter() - asked_at
        return taken

    def _train_step(self, batches: list[Batch]) -> int:
        """Gives the number of samples, on all ranks together."""
        progress, step = self._progress, self._step
        if progress.step == 0:
            self._report.first_batch(batches[0])
        ends_epoch = progress.batch + len(batches) >= self._batches_per_epoch
        is_logged = ends_epoch or (progress.step + 1) % self._config.log_every == 0
        loss_sum = step(batches, progress.step, self._total_steps, measure=is_logged)
        samples = sum(batch.size for batch in batches)
        progress.step += 1
        progress.batch += len(batches)
        progress.samples += samples
        self._losses.add(loss_sum, samples)
        if is_logged:
            assert step.gradient_norm is not None
            self._losses.log(step.optimizer.param_groups[0]["lr"], step.gradient_norm)
        return samples

    def _after_step(self) -> None:
        progress, config = self._progress, self._config
        self._report.after_step()
        now = self._tick(is_training=True)
        self._is_out_of_time, is_time_to_save = self._stop_if_asked(
            progress.total_seconds >= self._max_seconds,
            now - self._saved_at > 60 * config.checkpoint_minutes,
        )
        is_step_to_save = config.checkpoint_every and progress.step % config.checkpoint_every == 0
        # A validation ends with a checkpoint anyway.
        will_validate = self._is_validation_due or self._is_at_end_of_epoch
        if (is_time_to_save or is_step_to_save) and not will_validate:
            self._save(["last"])

    @property
    def _is_at_end_of_epoch(self) -> bool:
        return self._progress.batch >= self._batches_per_epoch

    @property
    def _is_validation_due(self) -> bool:
        every, progress = self._config.val_every, self._progress
        if every is None or progress.validated_step >= progress.step:
            return False
        return progress.step % every == 0

    def _stop_if_asked(self, *flags: bool) -> list[bool]:
        """Save and stop if any rank has had a signal. Else say whether any rank has each flag.

        Clocks and signals differ from rank to rank, and all must act at the same step.
        """
        signal_number = self._stop_requests.number
        signalled_ranks, *flag_counts = self._ranks.sum_over_ranks([signal_number > 0, *flags])
        if signalled_ranks:
            self._save(["last"])
            raise Stop(max(self._ranks.gather(signal_number)))
        return [count > 0 for count in flag_counts]

    def _tick(self, *, is_training: bool) -> float:
        """Count the time since the last tick, and give the clock's reading."""
        now = time.perf_counter()
        self._progress.total_seconds += now - self._clock
        if is_training:
            self._progress.train_seconds += now - self._clock
        self._clock = now
        return now

    def _validate(self, *, ends_epoch: bool) -> None:
        progress, monitor = self._progress, self._run.task.monitor
        if not progress.samples:
            raise FeedlineError("An epoch had no samples. Check the sampler.")
        self._losses.catch_up()
        if progress.step <= self._config.refresh_batch_norm and not self._freezing:
            with self._step.average.swapped_in():
                refresh_batch_norms(
                    self._step.forward, self._data.train, self._config.micro_batch_size
                )
        scores = self._validation_scores() if len(self._data.val) else {}
        # With nothing to find, the loss is lowest for a model that has not learnt to find a thing.
        has_no_targets = self._run.task.why_undefined and math.isnan(scores.get(monitor, 0))
        is_best = progress.add_row(scores, monitor, can_choose=not has_no_targets)
        if ends_epoch:
            progress.epoch, progress.batch = progress.epoch + 1, 0
        if self._on_validation and scores:
            quality = scores[monitor] if progress.more_is_better else -scores[monitor]
            lags_behind = self._on_validation(len(progress.history), quality)
            progress.is_pruned = lags_behind and progress.step < self._total_steps
        self._tick(is_training=False)
        self._report.row(is_best)
        # The best comes first: a run that is killed between the two writes it again.
        self._save(["best", "last"] if is_best else ["last"])

    @torch.no_grad()
    def _validation_scores(self) -> dict[str, float]:
        progress, step, task = self._progress, self._step, self._step.task
        _, loader = self._loaders()
        with step.average.swapped_in():
            outputs = run_model(
                step.forward, task, loader, self._ranks, "Validating", self._stop_if_asked
            )
        # Rank 0 fits it, so that all ranks decide alike.
        task.use_calibration(self._ranks.from_main(lambda: task.fit_calibration(outputs)))
        evaluation = task.scored(outputs)
        loss = evaluation.scores["loss"]
        if not math.isfinite(loss):
            raise diverged(f"The validation loss is {loss} at step {progress.step:,}")
        if progress.more_is_better is None:
            progress.more_is_better = task.more_is_better(task.monitor, evaluation.targets)
        if self._keep_outputs:
            self._keep_outputs(outputs, evaluation)
        return evaluation.scores

    def _save(self, names: list[str]) -> None:
        self._losses.catch_up()
        if not all(parameter.isfinite().all() for parameter in self._run.model.parameters()):
            raise diverged(f"The weights are not finite at step {self._progress.step:,}")
        if self._ranks.is_main:
            self._report.flush()
            with self._step.average.swapped_in():
                self._checkpoints.save(names, self._checkpoint())
        self._saved_at = self._tick(is_training=False)

    def _checkpoint(self) -> Checkpoint:
        return Checkpoint(
            weights=self._run.model.state_dict(),
            weights_before_averaging=self._step.average.state_dict(),
            config=self._run.config,
            data=self._data.saved(),
            optimizer=self._step.optimizer.state_dict(),
            scaler=self._step.scaler.state_dict(),
            progress=self._progress,
            code=self._run.code,
            calibration=self._run.task.calibration,
        )


def _seconds(duration: float | str | None) -> float:
    """Of a number of seconds, or of a time such as 20m or 1:30:00."""
    if not isinstance(duration, str):
        return duration or math.inf
    if ":" in duration:
        from_seconds_up = reversed(duration.split(":"))
        return sum(int(part) * 60**power for power, part in enumerate(from_seconds_up))
    return float(duration[:-1]) * _SECONDS_IN[duration[-1]]
