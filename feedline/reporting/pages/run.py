"""The page of one run."""

import shlex
from pathlib import Path

from PIL import Image

from feedline.config.overrides import as_typed, key_of
from feedline.config.schema import flatten, to_plain
from feedline.reporting.advice import after_a_run
from feedline.reporting.pages import overview
from feedline.reporting.pages.curves import History, run_charts
from feedline.reporting.pages.rendering import going_on_without, write_page
from feedline.reporting.pages.sections import Exhibits, sections_of
from feedline.reporting.state import RunState
from feedline.reporting.summary import Lines, describe_decisions
from feedline.runs.format.result import Result

_FILES = ("val_predictions.csv", "metrics.csv", "result.json", "skipped.txt", "train.log")
_NO_SETTINGS = ("hydra.", "resume", "trust")


def write_run_page(
    run: RunState, result: Result, summary: Lines, exhibits: Exhibits, doubt: str | None
) -> Path:
    folder, task, config = run.folder.path, run.task, flatten(to_plain(run.config))
    history = History(run.progress.history, run.progress.best_row)
    export = f"feedline export run={shlex.quote(folder.as_posix())} output=model.onnx"
    return write_page(
        folder,
        "run.html",
        result=result,
        title=overview.title_of(run.data),
        scores=overview.scores_by_part(result, task),
        doubt=doubt,
        decisions=describe_decisions(result, task),
        advice=after_a_run(run.progress.history, run.data, run.config.model),
        curves=run_charts(history, task.monitor, result.baseline),
        range_test=_range_test(folder / "lr_find.png"),
        sections=sections_of(exhibits),
        summary=list(dict.fromkeys([*summary, *(("Note", note) for note in result.notes)])),
        settings=_users_settings(run, config),
        config=config,
        commands=overview.next_commands(folder, task) | {"Export": export},
        files=overview.files_in(folder, *_FILES),
    )


def _users_settings(run: RunState, values: dict[str, object]) -> dict[str, object]:
    """From YAML files, the first command, and that which resumed the run."""
    first, values = run.folder.saved_job(), values | run.job.choices
    keys = sorted(first.yaml_keys | run.job.objects.keys())
    settings = {key: values[key] for key in keys if key in values}
    for override in map(as_typed, [*first.overrides, *run.job.overrides]):
        settings[key_of(override)] = override.partition("=")[2]
    return {key: value for key, value in settings.items() if not key.startswith(_NO_SETTINGS)}


def _range_test(file: Path) -> Image.Image | None:
    # In someone else's run, a link may lead to any picture of the user's.
    if file.is_file() and not file.is_symlink():
        with going_on_without(f"The page's {file.name}"), Image.open(file, formats=["PNG"]) as plot:
            return plot.copy()
    return None
