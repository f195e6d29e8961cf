"""Chooses the task. Each target codec says for itself whether a target is of its kind."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from feedline.config.schema import DatasetConfig
from feedline.data.source import Field
from feedline.data.targets.base import TargetCodec
from feedline.data.targets.stored import StoredTargets
from feedline.errors import FeedlineError

#: The target codec of each task that a run may choose.
Tasks = Mapping[str, type[TargetCodec]]


@dataclass(frozen=True)
class TaskChoice:
    """The task, as far as it is known before the scan."""

    tasks: Tasks
    #: None leaves the choice to the targets' values.
    name: str | None
    is_inferred: bool

    @property
    def codec(self) -> type[TargetCodec]:
        """Until the task is known, the base class stores the targets."""
        return self.tasks[self.name] if self.name else TargetCodec

    def fit(self, stored: StoredTargets, config: DatasetConfig) -> tuple[str, TargetCodec]:
        """The task's name, and its codec fitted on these targets."""
        if self.name:
            reason = None
            if self.is_inferred:
                reason = self.codec.recognises(stored) or f"it holds {stored.field.kind}"
            return self.name, self.codec.fit(stored, config, reason)
        name, reason = self._recognised(stored)
        return name, self.tasks[name].fit(stored, config, reason)

    def codec_for(self, stored: StoredTargets) -> type[TargetCodec]:
        """The class of what `fit` gives."""
        return self.tasks[self.name or self._recognised(stored)[0]]

    def _recognised(self, stored: StoredTargets) -> tuple[str, str]:
        for name, codec in self.tasks.items():
            if reason := codec.recognises(stored):
                return name, reason
        raise FeedlineError(f"No task fits {stored.field.name}. Name one with dataset.task.")


def choose_task(
    tasks: Tasks, asked: str, target: Field | None, *, has_image: bool, is_forecast: bool
) -> TaskChoice:
    if asked != "auto":
        return TaskChoice(tasks, asked, is_inferred=False)
    for name, codec in tasks.items():
        is_declared = target is not None and codec.is_declared_by(target, has_image)
        if codec.can_be_forecast if is_forecast else is_declared:
            return TaskChoice(tasks, name, is_inferred=True)
    return TaskChoice(tasks, None, is_inferred=True)


def check_target_kinds(choice: TaskChoice, targets: Sequence[Field]) -> None:
    """Refuse a target field that the chosen task, or every task, cannot take."""
    for target in targets:
        takers = [codec for codec in choice.tasks.values() if target.kind in codec.kinds]
        stands_alone = any(codec.is_declared_by(target, False) for codec in takers)
        if not takers or (stands_alone and len(targets) > 1):
            raise FeedlineError(
                f"The target {targets[-1].name} must be one label, one number or one row of "
                "numbers for each sample. Choose another with dataset.target, or load without "
                "one: dataset.target=none"
            )
        if target.kind not in choice.codec.kinds:
            message = (
                f"dataset.task={choice.name or 'auto'} does not fit {target.name}, "
                f"whose kind is {target.kind}: it takes {' or '.join(choice.codec.kinds)}."
            )
            if choice.codec.usual_format:
                message += f" dataset={choice.codec.usual_format} reads such data."
            raise FeedlineError(message)
