"""Everything that a run shows and writes as it goes, beside its checkpoints."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from torch import nn

from feedline.config.job import Job
from feedline.config.schema import Config
from feedline.data.loading.data import Data
from feedline.data.loading.loader import Batch
from feedline.errors import FeedlineError, counted, listing
from feedline.files.writing import FileInUse, write_text
from feedline.reporting.advice import about_validation, about_waiting, is_few_photos_from_scratch
from feedline.reporting.profiling import Profiler
from feedline.reporting.summary import Lines, aligned, describe_data, describe_result, scores_text
from feedline.reporting.tensorboard import Board
from feedline.runs import code_record
from feedline.runs.folder import RunFolder
from feedline.runs.format.result import Result, Status, defined, write_metrics
from feedline.runs.progress import TrainingProgress
from feedline.runtime.terminal import log
from feedline.runtime.transfer import map_tensors
from feedline.tasks.base import Task
from feedline.tasks.review import MOST_IMAGES
from feedline.tasks.scoring.evaluator import Evaluation


@dataclass(frozen=True)
class RunState:
    """What a report is about."""

    job: Job
    folder: RunFolder
    config: Config
    data: Data
    task: Task
    model: nn.Module
    progress: TrainingProgress
    #: The hash of each of the user's source files.
    code: dict[str, str]

    def result(self, status: Status) -> Result:
        data, progress = self.data, self.progress
        scores = {name: value for name, value in progress.best.items() if name.startswith("val_")}
        identity = json.dumps(data.fingerprint).encode() + data.splits.positions["val"].tobytes()
        return Result(
            self.folder.path,
            status,
            task=data.spec.task,
            classes=data.classes,
            samples=data.samples,
            metrics=defined(scores),
            monitor=self.task.monitor,
            more_is_better=progress.more_is_better,
            best_epoch=progress.best.get("epoch"),
            epochs=progress.epoch,
            steps=progress.step,
            seconds=round(progress.total_seconds, 2),
            validation_set=hashlib.sha256(identity).hexdigest()[:12],
            notes=data.notes,
            code=self.code,
            **self.task.about_decisions(),
        )


@dataclass(frozen=True)
class Review:
    """What the best weights make of the validation samples."""

    evaluation: Evaluation
    #: A warning, if they are not clearly better than the baseline.
    doubt: str | None


class Report:
    """What a run tells its report. This one, for every rank but the first, does nothing with it."""

    def begin(self, about_training: Lines, *, is_resumed: bool) -> None: ...

    def first_batch(self, batch: Batch) -> None: ...

    def after_step(self) -> None: ...

    def log_step(
        self, progress: TrainingProgress, loss: float, rate: float, gradient_norm: float
    ) -> None: ...

    def row(self, is_best: bool) -> None: ...

    def flush(self) -> None: ...

    def finish(self, result: Result, review: Review | None) -> None: ...

    def abort(self, status: Status, error: str | None = None) -> None: ...

    def close(self) -> None: ...


class MainReport(Report):
    """Writes the terminal's lines, TensorBoard's events, metrics.csv and result.json."""

    def __init__(self, run: RunState) -> None:
        self._run, self._path = run, run.folder.path
        self._warnings_given: set[str] = set()
        self._board = Board(self._path, run.progress.step)
        self._profiler = Profiler(self._path / "trace.json") if run.config.trainer.profile else None

    def begin(self, about_training: Lines, *, is_resumed: bool) -> None:
        run, progress = self._run, self._run.progress
        summary = aligned([*describe_data(run.data), *run.task.describe(), *about_training])
        log.info(summary)
        if skipped := run.data.skipped:
            path = self._path / "skipped.txt"
            with self._going_on_if_open():
                write_text(path, "".join(f"{why}\n" for _, why in sorted(skipped.items())))
            log.warning(f"{counted(len(skipped), 'sample')} skipped; see {path}")
        if edited := code_record.edited(run.code):
            log.warning(
                f"Edited since the run began: {listing(edited)}. The originals are in "
                f"{self._path / 'code'}"
            )
        if is_resumed:
            epochs = counted(progress.epoch, "epoch")
            log.info(f"Resuming after step {progress.step:,}, with {epochs} done.")
        self._write_metrics()
        # This is what a run that is killed outright leaves behind.
        with self._going_on_if_open():
            run.result("interrupted").write()
        if not progress.step:
            self._board.describe(run.config, summary)

    def first_batch(self, batch: Batch) -> None:
        if images := self._run.data.draw(batch.inputs)[:MOST_IMAGES]:
            targets = map_tensors(lambda tensor: tensor.cpu(), batch.targets[: len(images)])
            grid = self._run.task.draw_batch(images, targets)
            self._board.show("train/first_batch", grid, 0)

    def after_step(self) -> None:
        if self._profiler:
            self._profiler.after_step()

    def log_step(
        self, progress: TrainingProgress, loss: float, rate: float, gradient_norm: float
    ) -> None:
        self._board.step(progress, loss, rate, gradient_norm)

    def row(self, is_best: bool) -> None:
        run, row = self._run, self._run.progress.history[-1]
        self._board.row(row)
        if run.config.trainer.histograms:
            self._board.histograms(run.model, row["step"])
        self._write_metrics()
        epochs = str(run.config.trainer.max_epochs)
        title = f"Epoch {row['epoch']:>{len(epochs)}}/{epochs}"
        if run.progress.batch:
            title += f" step {row['step']}"
        # The metrics that the run has added by itself would make every line too long.
        asked = [*run.job.config.trainer.metrics, run.task.monitor]
        hidden = {f"val_{name}" for name in run.config.trainer.metrics if name not in asked}
        shown = {name: value for name, value in row.items() if name not in hidden}
        scores = scores_text(shown, "train_loss", "val_")
        mark = "  *" if is_best and "val_loss" in row else ""
        log.info(f"{title}  {scores}  {row['train_seconds']:.1f}s{mark}")

    def _write_metrics(self) -> None:
        with self._going_on_if_open():
            write_metrics(self._path, self._run.progress.history, list(self._run.task.metrics))

    @contextmanager
    def _going_on_if_open(self) -> Iterator[None]:
        """A file that is open in a spreadsheet must not end the run. Each write has all of it."""
        try:
            yield
        except FileInUse as error:
            if str(error) not in self._warnings_given:
                self._warnings_given.add(str(error))
                log.warning(error)

    def flush(self) -> None:
        self._board.flush()

    def finish(self, result: Result, review: Review | None) -> None:
        run = self._run
        if review:
            for tag, exhibit in run.task.review(review.evaluation, run.data):
                self._board.show(tag, exhibit, result.steps)
        self._board.hyperparameters(run.config, run.job, result)
        self._board.flush()
        if self._warnings_given:
            self._write_metrics()  # The file may have been closed since the last row.
        with self._going_on_if_open():
            result.write()
        if result.ended_by != "trainer.max_epochs":
            ended = "The validated run ended" if result.refit else "Ended"
            log.info(f"{ended} by {result.ended_by} after step {result.steps:,}.")
        for line in describe_result(result):
            log.info(line)
        if review and review.doubt:
            log.warning(review.doubt)
        if advice := about_validation(run.data):
            log.info(advice)
        log.info(about_waiting(run.progress.history, run.data))
        if is_few_photos_from_scratch(run.data, run.config.model):
            log.info(
                "With so few photos, a pretrained model does far better: add experiment=finetune"
            )
        command = f"tensorboard --logdir {run.folder.quoted()}"
        log.info(f"The run is in {self._path}\nTo review it: {command}")

    def abort(self, status: Status, error: str | None = None) -> None:
        # The run may be ending because the disk is full, and that error must not be hidden.
        with suppress(OSError, FeedlineError):
            replace(self._run.result(status), error=error).write()

    def close(self) -> None:
        if self._profiler:
            self._profiler.close()
        self._board.close()


class RefitReport(Report):
    """A refit only prints its epochs. The files and the curves stay those of the validated run."""

    def __init__(self, run: RunState, epochs: int) -> None:
        self._run, self._epochs = run, str(epochs)

    def row(self, is_best: bool) -> None:
        row = self._run.progress.history[-1]
        title = f"Refit {row['epoch']:>{len(self._epochs)}}/{self._epochs}"
        log.info(f"{title}  {scores_text(row, 'train_loss')}  {row['train_seconds']:.1f}s")
