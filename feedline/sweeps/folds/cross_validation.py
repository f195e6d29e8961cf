"""Trains the folds in turn, or through Hydra's launcher, in a folder that resumes as a whole."""

import gc
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from feedline.config.job import Job
from feedline.errors import FeedlineError, listing
from feedline.files.writing import move
from feedline.plugins.guard import Consent
from feedline.runs.folder import RunFolder
from feedline.runs.folds import REFIT, fold_name
from feedline.runs.format.result import Result
from feedline.runtime.terminal import log
from feedline.sweeps.folds.jobs import job_within
from feedline.sweeps.folds.record import as_it_is_to_run, folder_for, recording
from feedline.sweeps.stored_jobs import (
    Train,
    changed_keys,
    finish_job,
    resume_job,
)

#: Has Hydra's launcher run these jobs side by side.
Launch = Callable[[list[Job]], list[Result]]
#: One fold says too little about a trial, so none is pruned with fewer.
_FOLDS_BEFORE_PRUNING = 2


def cross_validate(
    job: Job, consent: Consent, train: Train, launch: Launch | None = None
) -> Result:
    folder = folder_for(job)
    with folder.held():
        earlier = Result.read_if_intact(folder.path)
        job = as_it_is_to_run(job, folder)
        with recording(job, folder):
            return _Folds(job, consent, train, launch).run(earlier)


class _Folds:
    def __init__(self, job: Job, consent: Consent, train: Train, launch: Launch | None) -> None:
        assert job.folder
        self._job, self._folder, self._consent = job, job.folder, consent
        self._train, self._launch = train, launch

    def run(self, earlier: Result | None) -> Result:
        # It imports torch, which a mistyped key should not have to wait for.
        from feedline.sweeps.folds import estimate

        folds = estimate.fold_numbers(self._job, self._consent, has_folds=earlier is not None)
        jobs = [self._job_for(fold_name(fold), fold, refits=False) for fold in folds]
        Result(self._folder, "interrupted", folds=list(map(fold_name, folds))).write()
        results = self._launched(jobs) if self._launch else self._in_turn(jobs, earlier)
        is_pruned = len(results) < len(jobs)
        refit = None
        if self._job.config.trainer.refit and not is_pruned:
            refit = self._refit(dict(zip(folds, results, strict=True)))
        return estimate.conclude(self._job, self._consent, results, refit, is_pruned=is_pruned)

    def _job_for(self, name: str, fold: int, *, refits: bool) -> Job:
        settings: dict[str, Any] = {"split.fold": fold}
        if self._job.config.trainer.refit:
            settings["trainer.refit"] = refits
        return job_within(self._job, name, settings)

    def _in_turn(self, jobs: list[Job], earlier: Result | None) -> list[Result]:
        results: list[Result] = []
        for number, job in enumerate(jobs, 1):
            log.info(f"\nFold {job.config.split.fold} ({number} of {len(jobs)})")
            results.append(self._finish(job))
            gc.collect()  # Reference cycles would keep this fold's data and model alive.
            if number < len(jobs) and self._is_pruned(results, earlier):
                break
        return results

    def _finish(self, job: Job) -> Result:
        finish = resume_job if job.is_from_record else finish_job
        return finish(job, self._consent, self._train)

    def _launched(self, jobs: list[Job]) -> list[Result]:
        assert self._launch
        results = self._launch(jobs)
        unfinished = [result for result in results if result.status != "finished"]
        if unfinished:
            names = listing([result.folder.name for result in unfinished])
            cause = unfinished[0].error or "The time ran out."
            raise FeedlineError(
                f"Not finished: {names}. {cause}\nTo go on, repeat the command with "
                f"hydra.run.dir={self._folder}"
            )
        return results

    def _is_pruned(self, results: list[Result], earlier: Result | None) -> bool:
        if not self._job.search or len(results) < _FOLDS_BEFORE_PRUNING:
            return False
        from feedline.sweeps.folds import estimate
        from feedline.sweeps.search import Pruner

        if earlier and earlier.validation_set == estimate.validation_set(results):
            return True  # An earlier start has pruned it here.
        return Pruner(self._job.search)(len(results), estimate.mean_quality(results))

    def _refit(self, results: dict[int, Result]) -> Result:
        """A copy of one fold's run goes on with `trainer.refit`, and so takes over its length."""
        by_length = sorted(results, key=lambda fold: results[fold].best_epoch or 0)
        # Only the last fold of a backtest reaches to the end of the data.
        is_backtest = self._job.config.dataset.window is not None
        fold = max(results) if is_backtest else by_length[len(by_length) // 2]
        job, folder = self._job_for(REFIT, fold, refits=True), RunFolder(self._folder / REFIT)
        if folder.path.exists() and not _is_copy_of(results[fold], folder, job):
            log.warning(f"The folds have changed. The old refit is in {folder.set_aside()}")
        if not folder.path.exists():
            _copy_to_go_on(results[fold], folder.path, job)
        log.info(f"\nRefit, with the length of fold {fold}")
        return self._launched([job])[0] if self._launch else self._finish(job)


def _is_copy_of(fold: Result, folder: RunFolder, job: Job) -> bool:
    copy = Result.read_if_intact(folder.path)
    if copy is None:
        return False
    if not job.is_from_record and changed_keys(job.config, folder.saved_job().config):
        return False
    facts = ("validation_set", "steps", "best_epoch", "score")
    return all(getattr(copy, fact) == getattr(fold, fact) for fact in facts)


def _copy_to_go_on(fold: Result, target: Path, job: Job) -> None:
    """It is renamed into place when it is whole."""
    partial = target.with_name(f".{target.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    left_out = shutil.ignore_patterns("*.previous.pt", "out_of_fold", "*.tfevents.*", ".lock")
    shutil.copytree(fold.folder, partial, symlinks=True, ignore=left_out)
    with RunFolder(partial).held() as copy:
        copy.record_anew(job)
        replace(fold, folder=partial, status="interrupted").write()
    move(partial, target)
