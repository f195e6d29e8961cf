"""A folder of folds: a run for each fold and, with `trainer.refit`, one on all rows."""

from pathlib import Path

from feedline.errors import FeedlineError
from feedline.runs.folder import RunFolder, is_set_aside, runs_in
from feedline.runs.format.job import read_job
from feedline.runs.format.result import Result
from feedline.runs.resume_config import flat_settings

REFIT = "refit"


def fold_name(fold: int | str) -> str:
    return f"fold_{fold}"


def members_of(folder: Path) -> list[Path]:
    """The runs that predict for a folder of folds. There are none in any other folder."""
    result = Result.read_if_intact(folder) if folder.is_dir() else None
    if not (result and result.folds):
        return [] if RunFolder(folder).holds_run() else _swept_folds(folder)
    if result.status != "finished":
        raise FeedlineError(f"The folds in {folder} are not finished. To go on: resume={folder}")
    return [folder / name for name in ([REFIT] if result.refit else result.folds)]


def _swept_folds(folder: Path) -> list[Path]:
    """The jobs of a sweep in which nothing but `split.fold` varies."""
    runs = [run for run in runs_in(folder) if not is_set_aside(run)]
    settings = [flat_settings(read_job(run).config) for run in runs]
    folds = {str(of_run.pop("split.fold")) for of_run in settings}
    are_alike = all(of_run == settings[0] for of_run in settings)
    if not (are_alike and len(folds) == len(runs) > 1):
        return []
    for run in runs:
        result = Result.read_if_intact(run)
        if result is None or result.status != "finished":
            raise FeedlineError(
                f"{run.name} in {folder} is not finished. Repeat the sweep's command with "
                f"hydra.sweep.dir={folder}, or name the other runs in a list."
            )
    return runs
