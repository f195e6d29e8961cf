"""What a job takes from the runs that earlier starts of its sweep have left."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from pathlib import Path

from feedline.config.job import Job
from feedline.config.schema import Config, to_plain
from feedline.config.traits import is_speed_only
from feedline.errors import FeedlineError, listing
from feedline.files.writing import FileInUse, move
from feedline.runs import code_record
from feedline.runs.folder import RunFolder, runs_in
from feedline.runs.format.job import SavedJob, read_job
from feedline.runs.format.result import Result
from feedline.runs.resume_config import flat_settings, with_absolute_paths
from feedline.runs.stored_defaults import with_stored_defaults
from feedline.runtime.terminal import log

_SET_ASIDE = re.compile(r".*\.old\d+")


def continue_job(job: Job, folder: RunFolder) -> tuple[Job, Result | None]:
    """The job as it is to run, and its result if it has finished already."""
    if not folder.holds_run():
        siblings = _siblings(folder.path)
        job = with_stored_defaults(job, _one_for_each_choice(siblings))
        return _with_monitor_of(siblings, job), None

    saved = folder.saved_job()
    result = Result.read_if_intact(folder.path)
    job = with_stored_defaults(job, [saved])
    changed = _changed_keys(job.config, saved.config)
    if result:
        changed += code_record.edited(result.code)
    if changed:
        old_folder = _set_aside(folder)
        log.warning(
            f"Changed: {listing(changed)}. The job starts anew; its old run is in {old_folder}"
        )
    elif result and result.status == "finished":
        return job, result
    return _with_monitor_of(_siblings(folder.path), job), None


def _changed_keys(config: Config, stored: Config) -> list[str]:
    now = flat_settings(with_absolute_paths(config))
    then = flat_settings(stored)
    return [key for key in now | then if now.get(key) != then.get(key) and not is_speed_only(key)]


def _set_aside(folder: RunFolder) -> Path:
    with folder.held():
        pass  # This fails if the job is running elsewhere.
    names = (folder.path.with_name(f"{folder.path.name}.old{number}") for number in count(1))
    old_folder = next(name for name in names if not name.exists())
    try:
        move(folder.path, old_folder)
    except FileInUse:
        raise FeedlineError(
            f"The job has changed, but its old folder {folder.path} cannot be renamed. Close what "
            "has a file in it open, such as TensorBoard, and repeat the command."
        ) from None
    return old_folder


def _siblings(folder: Path) -> dict[Path, SavedJob]:
    """The sweep's other jobs that have begun, by their folders."""
    siblings = {}
    for other in runs_in(folder.parent):
        if other == folder or _SET_ASIDE.fullmatch(other.name):
            continue
        try:
            siblings[other] = read_job(other)
        except FeedlineError:
            continue  # It is damaged, or a job beside this one has just set it aside.
    return siblings


def _one_for_each_choice(siblings: dict[Path, SavedJob]) -> Iterator[SavedJob]:
    """Jobs that chose the same YAML files have the same defaults, so one speaks for them all."""
    seen = []
    for saved in siblings.values():
        if saved.choices not in seen and _is_readable(saved):
            seen.append(saved.choices)
            yield saved


def _with_monitor_of(siblings: dict[Path, SavedJob], job: Job) -> Job:
    """With the metric of a sibling that left the choice to the same task, on the same data."""
    if job.config.trainer.monitor is not None:
        return job
    wanted = _what_decides_the_monitor(with_absolute_paths(job.config))
    for folder, saved in siblings.items():
        if not _is_readable(saved) or _what_decides_the_monitor(saved.config) != wanted:
            continue
        result = Result.read_if_intact(folder)
        # Edited code may give another kind of target, for which the old metric does not exist.
        if result and result.monitor and not code_record.edited(result.code):
            return replace(job, sweep_monitor=result.monitor)
    return job


def _what_decides_the_monitor(config: Config) -> list[object]:
    trainer = config.trainer
    return to_plain([config.dataset, trainer.balance, trainer.metrics, trainer.monitor])


def _is_readable(saved: SavedJob) -> bool:
    """A sibling with a damaged config fails by itself, and must not take other jobs with it."""
    try:
        return saved.config is not None
    except FeedlineError:
        return False
