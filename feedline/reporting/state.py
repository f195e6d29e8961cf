"""A run as its report sees it."""

import hashlib
import json
from dataclasses import dataclass

from torch import nn

from feedline.config.job import Job
from feedline.config.schema import Config
from feedline.data.loading.data import Data
from feedline.runs.folder import RunFolder
from feedline.runs.format.result import Result, Status, defined
from feedline.runs.progress import TrainingProgress
from feedline.tasks.base import Task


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
