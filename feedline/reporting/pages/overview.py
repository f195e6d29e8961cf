"""What the pages of a run and of folds both begin and end with: the scores, and what to do next."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from feedline.addresses import shown
from feedline.data.loading.data import Data
from feedline.reporting.tables import middle_cut
from feedline.runs.format.result import Result
from feedline.tasks.base import Task

_MOST_LETTERS = 60
_PARTS = {"val": "Validation", "oof": "Out of fold", "test": "Test"}


@dataclass(frozen=True)
class Score:
    #: As result.json has it, such as `val_accuracy`.
    name: str
    value: float | None
    baseline: float | None
    #: The standard deviation over folds.
    spread: float | None
    #: None for a user's metric that did not choose the best epoch.
    more_is_better: bool | None

    @property
    def beats_baseline(self) -> bool | None:
        if self.value is None or self.baseline is None or self.more_is_better is None:
            return None
        return self.value > self.baseline if self.more_is_better else self.value < self.baseline

    @property
    def bars(self) -> tuple[float, float] | None:
        """The lengths of the value's bar and the baseline's, from 0 to 1."""
        if self.value is None or self.baseline is None or min(self.value, self.baseline) < 0:
            return None
        longest = max(self.value, self.baseline, 1 if self.more_is_better else 0) or 1
        return self.value / longest, self.baseline / longest


def scores_by_part(result: Result, task: Task) -> dict[str, list[Score]]:
    """For validation and test, if they were scored. The monitored metric comes first."""
    names = dict.fromkeys([task.monitor, *task.metrics, "loss"])
    baselines, parts = result.baseline | result.test_baseline, {}
    for part, title in _PARTS.items():
        scores = [
            Score(
                key,
                result.metrics[key],
                baselines.get(key),
                result.metrics.get(f"{key}_std"),
                _more_is_better(name, result, task),
            )
            for name in names
            if (key := f"{part}_{name}") in result.metrics
        ]
        if scores:
            parts[title] = scores
    return parts


def _more_is_better(name: str, result: Result, task: Task) -> bool | None:
    if name == result.monitor and result.more_is_better is not None:
        return result.more_is_better
    if task.is_built_in(name):
        return task.built_in_metrics[name].more_is_better
    return False if name == "loss" else None


def next_commands(folder: Path, task: Task) -> dict[str, str]:
    run = shlex.quote(folder.as_posix())
    commands = {
        "Predict": f"feedline predict run={run} input=NEW_DATA",
        "Score other data": f"feedline evaluate run={run} input=LABELLED_DATA",
    }
    if task.answer_names():
        commands["Explain"] = f"feedline explain run={run} output=explained"
    return commands | {"Curves by step": f"tensorboard --logdir {run}"}


def files_in(folder: Path, *names: str) -> list[str]:
    return [name for name in names if (folder / name).is_file()]


def title_of(data: Data) -> str:
    """Such as "Classification of species on data/penguins.csv"."""
    spec, path = data.spec, shown(data.source.opened.config.path or "")
    title = "Forecast" if spec.forecast else str(spec.task).capitalize()
    # Outside a table, the target has a name such as `label`, which says nothing.
    if data.target and any(model_input.has_columns for model_input in spec.inputs):
        title += f" of {middle_cut(data.target.name, _MOST_LETTERS)}"
    place = "/".join(Path(path).parts[-2:]).lstrip("/") if path else ""
    return f"{title} on {middle_cut(place, _MOST_LETTERS)}" if place else title
