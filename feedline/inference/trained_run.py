"""A trained run, loaded from its folder alone."""

import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from feedline.config.overrides import quote_overrides
from feedline.data.loading.context import Setting
from feedline.data.loading.loader import Loader
from feedline.data.loading.new_data import NewData, prepare_new
from feedline.data.spec import DataSpec
from feedline.errors import FeedlineError, listing
from feedline.inference.inputs import config_for, open_input
from feedline.nn.forward import Forward
from feedline.nn.model_file import build_model
from feedline.runs import code_record
from feedline.runs.checkpoints import Checkpoints, load_weights, read
from feedline.runs.folder import RunFolder
from feedline.runs.format.config import read_config
from feedline.runtime import devices
from feedline.runtime.ranks import Ranks
from feedline.runtime.terminal import Progress
from feedline.tasks.registry import Task, make_task
from feedline.training.evaluate import evaluate
from feedline.training.precision import precision_for
from feedline.training.trial import try_inputs

log = logging.getLogger(__name__)


class TrainedRun:
    """What `feedline.load_run` gives."""

    def __init__(self, path: str | os.PathLike, model: Any = None) -> None:
        path = Path(path).expanduser()
        if path.is_file() and path.suffix == ".pt":
            self.folder, checkpoint = path.parent.parent, read(path)
        else:
            self.folder = RunFolder.existing(path, "run").path
            checkpoints = Checkpoints(self.folder)
            if not (found := checkpoints.load("best") or checkpoints.load("last")):
                raise FeedlineError(f"{path} has no checkpoint yet. To finish it: resume={path}")
            checkpoint = found
        self.saved: dict[str, Any] = checkpoint["data"]
        self.config = read_config(checkpoint["config"])
        self.spec = replace(DataSpec.from_dict(self.saved["spec"]), needs_weights=False)
        self.classes = list(self.spec.classes)
        if edited := code_record.edited(checkpoint["code"]):
            log.warning(
                f"Edited since the run was trained: {listing(edited)}. The originals are in "
                f"{self.folder / 'code'}"
            )
        try:
            self.model = (
                build_model(self.config.model, self.spec) if model is None else model
            ).eval()
        except FeedlineError as error:
            lacking = [name for name in checkpoint["code"] if not Path(name).exists()]
            if not lacking:
                raise
            raise FeedlineError(
                f"{error} The run needs {listing(lacking)} in the working directory. "
                f"It kept a copy in {self.folder / 'code'}"
            ) from None
        load_weights(self.model, checkpoint["model"])

    def predict(self, inputs: Any, overrides: Sequence[str] = ()) -> Any:
        """A DataFrame with a row for each input: paths, PIL images, an array or a DataFrame."""
        import pandas as pd

        return pd.DataFrame(list(self.predictions(inputs, overrides)), columns=self.columns())

    def evaluate(self, inputs: Any, overrides: Sequence[str] = ()) -> dict[str, float]:
        """The loss and the metrics on labelled data, and `samples`."""
        data = self._open(inputs, overrides, with_target=True)
        loader, part = data.labelled(self.spec)
        if part != "train":
            log.info(f"Scoring the {part} part of the input.")
        task = self.task(data.config.trainer, data.setting.device)
        with devices.torch_settings(data.config.trainer):
            found = evaluate(self._forward(data, loader), task, loader, Ranks(), "Scoring")
        return {"samples": len(found.ids), **found.scores}

    def task(self, trainer: Any, device: torch.device) -> Task:
        return make_task(self.spec, self.saved["target_scale"], trainer, device)

    def plain_task(self, device: torch.device) -> Task:
        """Without the user's loss and metrics, whose code may not be at hand."""
        return self.task(replace(self.config.trainer, loss=None, metrics=[], monitor=None), device)

    def columns(self) -> list[str]:
        return ["id", *self.plain_task(torch.device("cpu")).columns()]

    def predictions(self, inputs: Any, overrides: Sequence[str] = ()) -> Iterator[list[Any]]:
        """A row for each input, in their order."""
        data = self._open(
            inputs,
            overrides,
            with_target=bool(self.config.dataset.window and self.config.dataset.horizon),
        )
        loaders = data.unlabelled()
        forward, task = self._forward(data, loaders[0]), self.plain_task(data.setting.device)
        source, dataset = data.supply.source, data.config.dataset
        # A window is named by the row that it forecasts.
        ahead = dataset.window - 1 + dataset.horizon if dataset.window else 0
        skipped = [] if dataset.window else sorted(data.supply.survey.damaged.items(), reverse=True)

        def named(at: int) -> Any:
            return source.locate(at) if source.train.has_file_names else at + ahead

        def blanks_before(position: float) -> Iterator[list[Any]]:
            while skipped and skipped[-1][0] < position:
                at, why = skipped.pop()
                log.warning(f"No prediction for {why}")
                yield [named(at), *[None] * len(task.columns())]

        with Progress("Predicting", data.supply.survey.count) as bar:
            for batch in (batch for loader in loaders for batch in loader.batches()):
                with torch.no_grad():
                    rows = task.predictions(forward(batch.inputs), batch.sizes)
                for position, cells in zip(batch.ids.tolist(), rows, strict=True):
                    yield from blanks_before(position)
                    yield [named(position), *cells]
                bar.advance(batch.size)
        yield from blanks_before(np.inf)

    def _open(self, inputs: Any, overrides: Sequence[str], *, with_target: bool) -> NewData:
        config = config_for(
            self.config, self.saved, inputs, quote_overrides(list(overrides)), with_target
        )
        device = devices.choose_device(config.trainer.device)
        config = replace(config, trainer=devices.settle(config.trainer, device, 1, 1))
        return prepare_new(open_input(inputs, config), config, Setting(device), self.saved)

    def _forward(self, data: NewData, loader: Loader) -> Forward:
        device = data.setting.device
        precision = precision_for(data.config.trainer.precision, device)
        forward = Forward(self.model.to(device), device, precision)
        if self.config.dataset.image_size == "original" and len(loader):
            try_inputs(forward, next(loader.batches()).inputs)
        return forward
