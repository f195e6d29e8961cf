"""Finds a task by its name: the user's `tasks/NAME.py`, or else a bundled one."""

import torch

from feedline.config.schema import TrainerConfig
from feedline.data.spec import DataSpec, TargetScale
from feedline.data.targets.choice import Tasks
from feedline.errors import FeedlineError
from feedline.nn.model_file import ModelLoss
from feedline.plugins.classes import TASKS
from feedline.tasks.base import Task
from feedline.tasks.regression.forecast import ForecastTask
from feedline.tasks.regression.multi_step import MultiStepTask
from feedline.tasks.regression.task import RegressionTask

#: A user's file of such a name may be older than the bundled task, so it is used only if asked for.
_ADDED = ("detection",)


def task_class(name: str) -> type[Task]:
    found = TASKS.load(name, Task)
    if found is None:
        raise FeedlineError(f"There is no tasks/{name}.py that defines a Task.")
    return found


def target_codecs(asked: str) -> Tasks:
    """Those that `dataset.task=auto` chooses from, and that of the task which is asked for."""
    names = [
        name for name in TASKS.bundled(Task) if not (name in _ADDED and TASKS.users_file(name))
    ]
    if asked != "auto":
        names.append(asked)
    return {name: task_class(name).target_codec for name in names}


def make_task(
    spec: DataSpec,
    scale: TargetScale,
    config: TrainerConfig,
    device: torch.device,
    model_loss: ModelLoss | None = None,
) -> Task:
    check_learnable(spec)
    task = task_class(str(spec.task))
    if spec.forecast and task is RegressionTask:
        task = MultiStepTask if spec.forecast.steps else ForecastTask
    return task(spec, config, device, scale, model_loss)


def check_learnable(spec: DataSpec) -> None:
    if spec.task is None:
        raise FeedlineError("Training needs a target, and this data has none. Set dataset.target.")
    # Boxes of one class must still be told from the background.
    if len(spec.classes) == 1 and spec.outputs_per != "box":
        raise FeedlineError(
            f"The data has only one class, {spec.classes[0]}, so there is nothing to learn. "
            "Check dataset.path and dataset.target."
        )
