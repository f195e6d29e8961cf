"""A trained run, loaded from its folder alone."""

import logging
import math
import os
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import nn

from feedline.config.overrides import quote_overrides
from feedline.config.schema import Config
from feedline.data.loading.context import Purpose, RunContext
from feedline.data.loading.data import Data
from feedline.data.loading.loader import Batch
from feedline.data.prepare import format_config, prepare
from feedline.data.sampling.choice import view_for
from feedline.errors import FeedlineError, listing
from feedline.files.local import names_a_file
from feedline.inference.config import inference_config, repeats_setting
from feedline.inference.frames import as_frame
from feedline.inference.inputs import open_objects
from feedline.inference.intervals import with_intervals, without_interval
from feedline.nn.forward import Forward
from feedline.nn.micro_batches import MicroBatches
from feedline.nn.model_file import ModelFile, ModelLoss
from feedline.nn.weights import load_weights
from feedline.plugins.guard import UntrustedCode
from feedline.plugins.search import bundled_files
from feedline.runs import code_record
from feedline.runs.checkpoints import Checkpoints
from feedline.runs.folder import RunFolder
from feedline.runs.format.checkpoint import Checkpoint
from feedline.runs.format.checkpoint_file import load_checkpoint
from feedline.runs.resume_config import whole_settings
from feedline.runs.trust import consent_in, folder_around, guarded, without_trust
from feedline.runtime import devices
from feedline.runtime.activity import workers_reading
from feedline.runtime.distributed.ranks import Ranks
from feedline.runtime.terminal import Progress
from feedline.runtime.transfer import module_on
from feedline.tasks.base import Task
from feedline.tasks.registry import make_task, target_codecs, task_class
from feedline.training.evaluate import evaluate
from feedline.training.setup.trial import try_inputs

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)
CPU = torch.device("cpu")
#: What a row is about, such as a sample's path, and its cells: None if the sample cannot be read.
Prediction = tuple[list[Any], list[Any] | None]


class TrainedRun:
    """What `feedline.load_run` gives."""

    def __init__(
        self, path: str | os.PathLike, model: nn.Module | None = None, overrides: Sequence[str] = ()
    ) -> None:
        """Of `overrides`, only the consent counts here: `trust=true`, and code that is named."""
        path = Path(path).expanduser()
        self.folder, checkpoint = _find_checkpoint(path)
        self._foreign_folder = folder_around(path) if path.is_file() else self.folder
        self._overrides = list(overrides)
        self.saved, self.config = checkpoint.data, checkpoint.config
        self._calibration = checkpoint.calibration
        self.classes = list(self.saved.spec.classes)
        if edited := code_record.edited(checkpoint.code):
            log.warning(
                f"Edited since the run was trained: {listing(edited)}. The originals are in "
                f"{self.folder / 'code'}"
            )
        code_files = code_record.source_names(checkpoint.code)
        self._code_files = [name for name in code_files if name not in bundled_files()]
        self._model_loss: ModelLoss | None = None
        with self._naming_missing_code(), self.guarded():
            outputs_per = task_class(str(self.saved.spec.task)).target_codec.outputs_per
            self.spec = replace(self.saved.spec, needs_weights=False, outputs_per=outputs_per)
            if model is None:
                model_file = ModelFile(self.config.model)
                model, self._model_loss = model_file.build(self.spec), model_file.loss
        self.model = model.eval()
        load_weights(self.model, checkpoint.weights)

    def predict(
        self, inputs: Any, overrides: Sequence[str] = (), *, interval: float | None = None
    ) -> "pd.DataFrame":
        """A DataFrame with a row for each input: paths, PIL images, an array or a DataFrame.

        With `dataset.steps`, it has a row for each step after each series' end.
        """
        if interval is not None:
            overrides = [*overrides, f"interval={interval}"]
        # The guard checks imports too, and the working directory may hold a run's own pandas.py.
        with self.guarded(overrides):
            import pandas  # noqa: F401

        key_columns, columns = self.prediction_columns(overrides)
        blank = [None] * len(columns)
        rows = [[*keys, *(cells or blank)] for keys, cells in self.predictions(inputs, overrides)]
        return as_frame(rows, [*key_columns, *columns], inputs, self.config.dataset)

    def prediction_columns(self, overrides: Sequence[str] = ()) -> tuple[list[str], list[str]]:
        """The names of both halves of what `predictions` gives."""
        task, (_, level) = self.plain_task(), without_interval(overrides)
        columns = task.prediction_columns()
        if level is not None:
            columns += with_intervals(task).interval_columns(level)
        return view_for(self.config.dataset).key_columns, columns

    def evaluate(self, inputs: Any, overrides: Sequence[str] = ()) -> dict[str, float]:
        """The loss and the metrics on labelled data, and `samples`."""
        with self.opened(inputs, overrides, Purpose.EVALUATE) as (data, forward):
            scale, trainer = self.saved.target_scale, data.config.trainer
            task = make_task(self.spec, scale, trainer, forward.device, self._model_loss)
            task.use_calibration(self._calibration)
            evaluation = evaluate(forward, task, data.test, Ranks(), "Scoring")
        return {"samples": len(evaluation.ids), **evaluation.scores}

    def plain_task(self, device: torch.device = CPU, config: Config | None = None) -> Task:
        """Without the user's loss and metrics, whose code may not be at hand."""
        trainer = replace((config or self.config).trainer, loss=None, metrics=[], monitor=None)
        if isinstance(trainer.threshold, str):
            trainer = replace(trainer, threshold=None)  # The calibration has what it chose.
        task = make_task(self.spec, self.saved.target_scale, trainer, device)
        task.use_calibration(self._calibration)
        return task

    def guarded(
        self, overrides: Sequence[str] = (), config: Config | None = None
    ) -> AbstractContextManager[None]:
        """For all that acts on the stored settings, or on a `config` that is made of them."""
        others, trusts_all = without_trust([*self._overrides, *overrides])
        consent = consent_in(quote_overrides(others), trusts_all=trusts_all)
        return guarded(config or self.config, self._foreign_folder, consent)

    def changes_in(self, overrides: Sequence[str]) -> list[str]:
        """Quoted, and without those that only give consent."""
        stored = whole_settings(self.config)
        quoted = quote_overrides(without_trust(overrides)[0])
        return [override for override in quoted if not repeats_setting(override, stored)]

    def predictions(self, inputs: Any, overrides: Sequence[str] = ()) -> Iterator[Prediction]:
        """One for each input, in their order, or for each step of each forecast."""
        overrides, level = without_interval(overrides)
        with self.opened(inputs, overrides, Purpose.PREDICT) as (data, forward):
            view = data.splits.view
            # A damaged row is a sample of its own only where samples are single rows.
            skipped = deque([] if view.spans_rows else sorted(data.skipped.items()))

            def skipped_before(position: float) -> Iterator[Prediction]:
                while skipped and skipped[0][0] < position:
                    damaged, why = skipped.popleft()
                    log.warning(f"No prediction for {why}")
                    yield data.keys(np.array([damaged]))[0], None

            for positions, rows in self._predicted_cells(data, forward, level):
                position_of_row = positions.repeat(len(rows) // len(positions)).tolist()
                for position, keys, cells in zip(
                    position_of_row, data.keys(positions), rows, strict=True
                ):
                    yield from skipped_before(position)
                    yield keys, cells
            yield from skipped_before(math.inf)

    def _predicted_cells(
        self, data: Data, forward: Forward, level: float | None
    ) -> Iterator[tuple[np.ndarray, list[list[Any]]]]:
        """For each batch, its positions and its rows."""
        task = self.plain_task(forward.device, data.config)
        micro_batches = MicroBatches(data.config.trainer.micro_batch_size)

        @torch.no_grad()
        def predict(part: Batch) -> list[list[Any]]:
            outputs = task.outputs_in(forward(part.inputs))
            rows = task.predictions(outputs, part.sizes)
            if level is None:
                return rows
            bounds = with_intervals(task).intervals(outputs, part, level)
            return [[*cells, *more] for cells, more in zip(rows, bounds, strict=True)]

        with Progress("Predicting", data.test.samples) as bar:
            for batch in data.test.batches():
                yield (
                    batch.ids.numpy(),
                    list(chain.from_iterable(micro_batches.map(predict, batch))),
                )
                bar.advance(batch.size)

    @contextmanager
    def opened(
        self, inputs: Any, overrides: Sequence[str], purpose: Purpose
    ) -> Iterator[tuple[Data, Forward]]:
        """The inputs, prepared as the run's validation samples were, and the model to call."""
        with_target = purpose is Purpose.EVALUATE or view_for(self.config.dataset).uses_past_targets
        quoted = quote_overrides(without_trust(overrides)[0])
        with self.guarded(overrides):
            config = inference_config(
                self.config, self.saved, inputs, quoted, with_target=with_target
            )
        with self.guarded(overrides, config), workers_reading(config.dataset.path):
            yield from self._prepared(inputs, config, purpose)

    def _prepared(
        self, inputs: Any, config: Config, purpose: Purpose
    ) -> Iterator[tuple[Data, Forward]]:
        trainer = config.trainer
        device = devices.choose_device(trainer.device)
        threads = devices.choose_threads(trainer.threads)
        context = RunContext(target_codecs(config.dataset.task), purpose, device, saved=self.saved)
        objects = None
        if config.dataset.path is None:
            objects = open_objects(inputs, format_config(config, context))
        with (
            devices.torch_settings(threads, trainer.deterministic),
            devices.explained_torch_errors(),
            prepare(config, context, objects) as data,
        ):
            is_fp32 = trainer.precision == "auto" or device.type == "cpu"
            precision = "fp32" if is_fp32 else trainer.precision
            model = module_on(device, self.model)
            forward = Forward(model, self.spec, device, scoring_precision=precision)
            # Only images that keep their size can have one that the model has never been given.
            if self.config.dataset.image_size == "original" and len(data.test):
                batch = next(data.test.batches())
                micro_batches = MicroBatches(trainer.micro_batch_size)
                micro_batches.map(lambda part: try_inputs(forward, part.inputs), batch)
            yield data, forward

    @contextmanager
    def _naming_missing_code(self) -> Iterator[None]:
        try:
            yield
        except FeedlineError as error:
            lacking = [name for name in self._code_files if not names_a_file(name)]
            if not lacking or isinstance(error, UntrustedCode):
                raise
            raise FeedlineError(
                f"{error} The run needs {listing(lacking)} in the working directory. "
                f"It kept a copy in {self.folder / 'code'}"
            ) from None


def _find_checkpoint(path: Path) -> tuple[Path, Checkpoint]:
    """The run's folder, and the checkpoint that `path` names or else the run's best."""
    if path.is_file() and path.suffix == ".pt":
        return path.parent.parent, load_checkpoint(path)
    folder = RunFolder.existing(path, "run").path
    checkpoints = Checkpoints(folder)
    checkpoint = checkpoints.final() or checkpoints.load("last")
    if checkpoint is None:
        raise FeedlineError(f"{path} has no checkpoint yet. To finish it: resume={path}")
    return folder, checkpoint
