"""One file for each task."""

from typing import Any

import torch

from feedline.config.schema import Config, TrainerConfig
from feedline.data.spec import DataSpec
from feedline.errors import FeedlineError
from feedline.tasks.base import Task
from feedline.tasks.classification import Classification
from feedline.tasks.keypoints import Keypoints
from feedline.tasks.multilabel import Multilabel
from feedline.tasks.regression import Regression
from feedline.tasks.segmentation import Segmentation

_TASKS: dict[str | None, type[Task]] = {
    "classification": Classification,
    "keypoints": Keypoints,
    "multilabel": Multilabel,
    "regression": Regression,
    "segmentation": Segmentation,
}


def make_task(spec: DataSpec, scale: Any, config: TrainerConfig, device: torch.device) -> Task:
    check_learnable(spec)
    return _TASKS[spec.task](spec, config, device, scale)


def check_learnable(spec: DataSpec) -> None:
    if spec.task is None:
        raise FeedlineError("Training needs a target, and this data has none. Set dataset.target.")
    if len(spec.classes) == 1:
        raise FeedlineError(
            f"The data has only one class, {spec.classes[0]}, so there is nothing to learn. "
            "Check dataset.path and dataset.target."
        )


def check_settings(task: Task, config: Config) -> None:
    """Refuse a setting that would otherwise do nothing, or harm."""
    trainer, augment = config.trainer, config.augment
    of_loss = {
        "trainer.label_smoothing": trainer.label_smoothing,
        "trainer.balance": trainer.balance == "weights",
    }
    asked = of_loss | {"augment.mixup": augment.mixup, "augment.cutmix": augment.cutmix}
    for key in filter(asked.get, asked):
        if key.partition(".")[2] not in task.takes:
            raise FeedlineError(f"{key} does not apply to {task.spec.task}. Leave it out.")
        if key in of_loss and task.own_loss:
            raise FeedlineError(f"{key} changes the built-in loss, which trainer.loss replaces.")
    if (augment.mixup or augment.cutmix) and [one.kind for one in task.spec.inputs] != ["image"]:
        raise FeedlineError("augment.mixup and augment.cutmix need one image in each sample.")
