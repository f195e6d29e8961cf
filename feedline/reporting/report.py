"""Everything that a run shows and writes as it goes, beside its checkpoints."""

import hashlib
import json
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from feedline.config.compose import Job
from feedline.config.schema import Config
from feedline.data.loading.data import Data
from feedline.data.loading.loader import Batch
from feedline.errors import FeedlineError, counted, listing
from feedline.files.writing import write_text
from feedline.plugins.references import name_of
from feedline.reporting.advice import about_waiting, is_few_photos_from_scratch
from feedline.reporting.profiling import Profiler
from feedline.reporting.summary import aligned, describe_data
from feedline.reporting.tensorboard import Board
from feedline.runs import code_record
from feedline.runs.folder import RunFolder
from feedline.runs.result import Result, Status, defined, write_metrics
from feedline.runtime.terminal import log

if TYPE_CHECKING:
    from feedline.runs.progress import State
    from feedline.training.evaluate import Evaluation
    from feedline.training.step import Stepper


class Report:
    """On every rank but the first it is silent."""

    def __init__(self, folder: RunFolder, job: Job, *, is_silent: bool) -> None:
        self._folder, self._job, self._is_silent = folder, job, is_silent
        self._board: Board | None = None
        self._profiler: Profiler | None = None
        self.has_begun = False
        #: The hash of each of the user's source files.
        self.code: dict[str, str] = {}

    def begin(
        self,
        config: Config,
        data: Data,
        stepper: "Stepper",
        state: "State",
        ranks: int,
        about_weights: list[str | None],
        saved: dict[str, Any] | None,
    ) -> None:
        self._config, self._data, self._stepper, self._state = config, data, stepper, state
        self.has_begun = True
        if self._is_silent:
            return
        path = self._folder.path
        summary = aligned([*describe_data(data), *self._describe_training(ranks, about_weights)])
        log.info(summary)
        if data.skipped:
            write_text(
                path / "skipped.txt", "".join(f"{why}\n" for _, why in sorted(data.skipped.items()))
            )
            log.warning(
                f"{counted(len(data.skipped), 'sample')} skipped; see {path / 'skipped.txt'}"
            )
        self.code = saved["code"] if saved else code_record.keep_copies(path / "code")
        if edited := code_record.edited(self.code):
            log.warning(
                f"Edited since the run began: {listing(edited)}. The originals are in "
                f"{path / 'code'}"
            )
        if saved:
            log.info(
                f"Resuming after step {state.step:,}, with {counted(state.epoch, 'epoch')} done."
            )
        write_metrics(path, state.history, list(stepper.task.metrics))
        # What a run that is killed outright leaves behind.
        self._result("interrupted").write()
        self._board = Board(path, state.step, data)
        if config.trainer.profile:
            self._profiler = Profiler(path / "trace.json")
        if not state.step:
            self._board.describe(config, summary)

    def _describe_training(
        self, ranks: int, about_weights: list[str | None]
    ) -> list[tuple[str, str]]:
        config, trainer = self._config, self._config.trainer
        size = sum(parameter.numel() for parameter in self._stepper.forward.model.parameters())
        name = config.model.options.get("name") or config.model.options.get("factory")
        model = [
            config.model.family,
            name and (name if "name" in config.model.options else name_of(name)),
            f"{size:,} parameters",
        ]
        device = [trainer.device, trainer.precision, counted(int(trainer.threads), "thread")]
        device += [
            counted(int(config.loader.num_workers), "worker"),
            f"{ranks} ranks" * (ranks > 1),
        ]
        extras = {
            "label smoothing": trainer.label_smoothing,
            "MixUp": config.augment.mixup,
            "CutMix": config.augment.cutmix,
            "averaged weights": trainer.average_weights,
            "balanced by": trainer.balance != "none" and trainer.balance,
        }
        rate = self._stepper.optimizer.param_groups[0]["initial_lr"]
        return [
            ("Model", ", ".join(filter(None, model))),
            *(("Weights", line) for line in about_weights if line),
            (
                "Training",
                f"{counted(int(trainer.max_epochs), 'epoch')}, batches of "
                f"{config.loader.batch_size}, "
                f"{type(self._stepper.optimizer).__name__} at {rate:g}, {config.scheduler.name}"
                + "".join(f", {key} {value}" for key, value in extras.items() if value),
            ),
            ("Device", ", ".join(filter(None, device))),
            ("Run folder", str(self._folder.path)),
        ]

    def first_batch(self, batch: Batch) -> None:
        if self._board:
            self._board.first_batch(batch)

    def after_step(self) -> None:
        if self._profiler:
            self._profiler.after_step()

    def log_step(self, state: "State", loss: float, rate: float, gradient_norm: Any) -> None:
        if self._board:
            self._board.step(state, loss, rate, gradient_norm)

    def row(self, state: "State", is_best: bool) -> None:
        if not self._board:
            return
        row = state.history[-1]
        self._board.row(
            row, self._stepper.forward.model if self._config.trainer.histograms else None
        )
        write_metrics(self._folder.path, state.history, list(self._stepper.task.metrics))
        total = self._config.trainer.max_epochs
        scores = _scores(
            {name: value for name, value in row.items() if name.startswith(("train_l", "val_"))}
        )
        step = f" step {row['step']}" if state.batch else ""
        mark = "  *" if is_best and "val_loss" in row else ""
        log.info(
            f"Epoch {row['epoch']:>{len(str(total))}}/{total}{step}  {scores}  "
            f"{row['train_seconds']:.1f}s{mark}"
        )

    def flush(self) -> None:
        if self._board:
            self._board.flush()

    def finish(self, found: dict[str, "Evaluation"], ended_by: str | None) -> Result:
        result, state = self._result("finished"), self._state
        result.ended_by = ended_by
        if "test" in found:
            result.metrics |= defined(
                {f"test_{name}": one for name, one in found["test"].scores.items()}
            )
        if not self._board:
            return result
        if "val" in found:
            self._board.review(found["val"], state.step)
        self._board.hyperparameters(self._config, self._job, result)
        self._board.flush()
        result.write()
        if ended_by != "trainer.max_epochs":
            log.info(f"Ended by {ended_by} after step {state.step:,}.")
        for title, prefix in (
            (f"Best: epoch {result.best_epoch}", "val_"),
            ("Test, with the best weights", "test_"),
        ):
            if scores := _scores({k: v for k, v in result.metrics.items() if k.startswith(prefix)}):
                log.info(f"{title}  {scores}")
        log.info(about_waiting(self._state.history, self._data))
        if is_few_photos_from_scratch(self._data, self._config):
            log.info(
                "With so few photos, a pretrained model does far better: add experiment=finetune"
            )
        folder = self._folder.quoted()
        log.info(f"The run is in {self._folder.path}\nTo review it: tensorboard --logdir {folder}")
        return result

    def end(self, status: Status, error: str | None = None) -> None:
        """Record a run that did not finish. A refused resume leaves the old result as it is."""
        if self._is_silent:
            return
        with suppress(OSError, FeedlineError):
            if self.has_begun or not (self._folder.path / "result.json").exists():
                result = (
                    self._result(status) if self.has_begun else Result(self._folder.path, status)
                )
                result.error = error
                result.write()

    def _result(self, status: Status) -> Result:
        data, state = self._data, self._state
        scores = {name: value for name, value in state.best.items() if name.startswith("val_")}
        identity = json.dumps(data.fingerprint).encode() + data.sides.positions["val"].tobytes()
        return Result(
            self._folder.path,
            status,
            task=data.spec.task,
            classes=data.classes,
            samples=data.samples,
            metrics=defined(scores),
            monitor=self._stepper.task.monitor,
            more_is_better=state.more_is_better,
            best_epoch=state.best.get("epoch"),
            epochs=state.epoch,
            steps=state.step,
            seconds=round(state.total_seconds, 2),
            validation_set=hashlib.sha256(identity).hexdigest()[:12],
            notes=data.notes,
            code=self.code,
        )

    def close(self) -> None:
        if self._profiler:
            self._profiler.close()
        if self._board:
            self._board.close()


def _scores(scores: dict[str, Any]) -> str:
    return "  ".join(
        f"{name} {'undefined' if one is None else format(one, '#.4g')}"
        for name, one in scores.items()
    )
