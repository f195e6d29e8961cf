"""`trainer.refit`: a new model on all rows, trained as far through the schedule as the best."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from feedline.config.schema import Config
from feedline.data.loading.context import SavedData
from feedline.data.loading.data import Data
from feedline.data.sampling.order import ceil_div
from feedline.errors import counted
from feedline.nn.weights import load_weights
from feedline.reporting.report import RefitReport, Report, RunState
from feedline.runs.checkpoints import RefitCheckpoints
from feedline.runs.progress import TrainingProgress
from feedline.runtime.distributed.ranks import Ranks
from feedline.runtime.signals import StopRequests
from feedline.runtime.terminal import log, terminal_output
from feedline.training.loop import Trainer
from feedline.training.setup.build import Setup, set_up


@dataclass(frozen=True)
class Refitted:
    run: RunState
    setup: Setup

    def facts(self) -> dict[str, int]:
        """For result.json."""
        last = self.run.progress.history[-1]
        return {
            "samples": self.run.data.spec.samples,
            "epochs": last["epoch"],
            "steps": last["step"],
        }


@contextmanager
def refit(
    first: RunState,
    first_setup: Setup,
    load_data: Callable[[Config, SavedData | None], Data],
    ranks: Ranks,
    stop_requests: StopRequests,
) -> Iterator[Refitted]:
    """`first` has its best weights and their calibration, which the new model takes over."""
    checkpoints = RefitCheckpoints(first.folder.path)
    saved = ranks.from_main(checkpoints.latest)
    config = first.config
    trainer = replace(config.trainer, early_stopping=None, val_every=None, max_time=None)
    config = replace(config, split=replace(config.split, trains_on_all=True), trainer=trainer)
    with terminal_output(logging.ERROR):  # All that there is to say of this data has been said.
        data = load_data(config, saved.data if saved else None)
    with data:

        def on_all_rows(steps: int) -> int:
            return ceil_div(steps * _steps_per_epoch(data), _steps_per_epoch(first.data))

        if trainer.max_steps:
            trainer = replace(trainer, max_steps=on_all_rows(trainer.max_steps))
            data.config = replace(data.config, trainer=trainer)
        may_split = first.job.config.loader.batch_size == "auto"
        with terminal_output(logging.ERROR):
            setup = set_up(data, first_setup.step.forward.device, ranks, saved, may_split=may_split)
        task, model = setup.step.task, setup.step.forward.model
        task.use_calibration(first.task.calibration)
        progress = saved.progress if saved else TrainingProgress()
        run = replace(first, config=setup.config, data=data, task=task, model=model)
        run = replace(run, progress=progress)

        epochs = counted(first.progress.best["epoch"], "epoch")
        last_step = on_all_rows(first.progress.best["step"])
        if progress.step < last_step:
            log.info(f"Refitting on all {data.spec.samples:,} samples, for {epochs}.")
        report = RefitReport(run, first.progress.best["epoch"]) if ranks.is_main else Report()
        Trainer(run, setup, ranks, report, stop_requests, checkpoints, last_step=last_step).fit()
        load_weights(model, ranks.from_main(checkpoints.finish).weights)
        yield Refitted(run, setup)


def _steps_per_epoch(data: Data) -> int:
    return ceil_div(len(data.train), data.config.trainer.accumulate)
