"""What a job takes from the runs that earlier starts of its sweep have left."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from feedline.config.job import Job
from feedline.config.schema import Config, to_plain
from feedline.config.traits import is_speed_only
from feedline.errors import ChangedData, FeedlineError, listing
from feedline.plugins.guard import Consent
from feedline.runs import code_record
from feedline.runs.folder import RunFolder, is_set_aside, runs_in
from feedline.runs.format.job import SavedJob, read_job
from feedline.runs.format.result import Result
from feedline.runs.resume_config import (
    flat_settings,
    resumed_config,
    with_absolute_paths,
    with_task_as_asked,
)
from feedline.runs.stored_defaults import with_stored_defaults
from feedline.runs.trust import guarded
from feedline.runtime.terminal import log, terminal_output

#: Trains one job of a sweep.
Train = Callable[[Job, Consent], Result]


def finish_job(job: Job, consent: Consent, train: Train) -> Result:
    """Skips a job that has finished, resumes one that has begun, and restarts a changed one."""
    assert job.folder
    folder = RunFolder(job.folder)
    job = with_earlier_defaults(job, folder)
    if folder.holds_run():
        result = Result.read_if_intact(folder.path)
        changed = changed_keys(job.config, folder.saved_job().config)
        if result:
            changed += code_record.edited(result.code)
        if not changed and _has_other_data(job, folder, consent):
            changed = ["the data"]
        if changed:
            old_folder = folder.set_aside()
            log.warning(
                f"Changed: {listing(changed)}. The job starts anew; its old run is in {old_folder}"
            )
        elif result and result.status == "finished":
            log.info("Finished already.")
            return result
    return train(with_monitor_of_siblings(job, folder), consent)


def resume_job(job: Job, consent: Consent, train: Train) -> Result:
    """As `resume=` does, it goes on with changed settings or code, and refuses changed data."""
    assert job.folder
    folder = RunFolder(job.folder)
    if not folder.holds_run():
        return train(with_monitor_of_siblings(job, folder), consent)
    result = Result.read_if_intact(folder.path)
    is_changed = bool(changed_keys(job.config, folder.saved_job().config))
    is_finished = result is not None and result.status == "finished"
    if result and is_finished and not is_changed and not _has_other_data(job, folder, consent):
        log.info("Finished already.")
        return result
    result = train(job, consent)
    if is_changed:
        with folder.held():
            folder.record_anew(job)  # A later command is compared with what it has now trained.
    return result


def with_earlier_defaults(job: Job, folder: RunFolder) -> Job:
    """With those of its own first start or, if it is new, those of the jobs beside it."""
    if folder.holds_run():
        return with_stored_defaults(job, [folder.saved_job()])
    return with_stored_defaults(job, _one_for_each_choice(_siblings(folder.path)))


def changed_keys(config: Config, stored: Config) -> list[str]:
    now = flat_settings(with_absolute_paths(config))
    then = flat_settings(stored)
    return [key for key in now | then if now.get(key) != then.get(key) and not is_speed_only(key)]


def _has_other_data(job: Job, folder: RunFolder, consent: Consent) -> bool:
    """It opens the data as a resume would. Data that cannot be opened has not been replaced."""
    # These import torch, which a mistyped key should not have to wait for.
    from feedline.runs.checkpoints import Checkpoints
    from feedline.runtime.randomness import PrivateRandom, key
    from feedline.training.run import load_data

    try:
        checkpoint = Checkpoints(folder.path).load("last")
        if checkpoint is None:
            return False
        config = resumed_config(job, folder.saved_job(), checkpoint.config)
        config = with_task_as_asked(config, job.config)
        with (
            guarded(config, job.folds_folder or folder.path, consent),
            terminal_output(logging.ERROR),
            PrivateRandom(key("weights", config.seed)),
        ):
            load_data(config, saved=checkpoint.data, sampler=job.sampler).close()
    except ChangedData:
        return True
    except FeedlineError as error:
        log.warning(f"Cannot tell whether the data has changed: {error}")
    return False


def _siblings(folder: Path) -> dict[Path, SavedJob]:
    """The sweep's other jobs that have begun, by their folders."""
    siblings = {}
    for other in runs_in(folder.parent):
        if other == folder or is_set_aside(other):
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


def with_monitor_of_siblings(job: Job, own_folder: RunFolder) -> Job:
    """With the metric of a sibling that left the choice to the same task, on the same data."""
    if job.config.trainer.monitor is not None:
        return job
    wanted = _what_decides_the_monitor(with_absolute_paths(job.config))
    for folder, saved in _siblings(own_folder.path).items():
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
