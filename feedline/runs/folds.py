"""A folder of folds: a run for each fold and, with `trainer.refit`, one on all rows."""

from pathlib import Path

from feedline.errors import FeedlineError
from feedline.runs.folder import RunFolder, runs_in
from feedline.runs.format.job import read_job
from feedline.runs.format.result import Result

REFIT = "refit"


def members_of(folder: Path) -> list[Path]:
    """The runs that predict for a folder of folds. There are none in any other folder."""
    if RunFolder(folder).holds_run():
        return []
    result = Result.read(folder) if folder.is_dir() else None
    if not (result and result.folds):
        return _swept_folds(folder)
    if result.status != "finished":
        raise FeedlineError(f"The folds in {folder} are not finished. To go on: resume={folder}")
    return [folder / name for name in ([REFIT] if result.refit else result.folds)]


def _swept_folds(folder: Path) -> list[Path]:
    """The jobs of a sweep in which nothing but `split.fold` varies."""
    runs = [run for run in runs_in(folder) if not run.suffix.startswith(".old")]
    settings = [read_job(run).settings for run in runs]
    folds = {of_run["split"].pop("fold") for of_run in settings}
    are_alike = all(of_run == settings[0] for of_run in settings)
    return runs if are_alike and len(folds) == len(runs) > 1 else []
