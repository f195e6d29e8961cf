"""`-m`: runs each job of a sweep, goes on past failures, and ranks the results."""

import gc
import shlex
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from feedline.config.compose import sweep
from feedline.config.job import Job
from feedline.config.overrides import key_of
from feedline.errors import FeedlineError, counted, listing
from feedline.files.spreadsheets import write_rows
from feedline.plugins.guard import Consent
from feedline.runs.folder import RunFolder, new_folder
from feedline.runs.format.result import Result
from feedline.runs.trust import consent_of
from feedline.runtime.signals import Stop, on_stop_signals
from feedline.runtime.terminal import log, program, terminal_output
from feedline.sweeps.ranking import Ranking
from feedline.sweeps.stored_jobs import continue_job


def run_sweep(overrides: list[str], *, trusts_all: bool) -> int:
    """Gives the exit status: 1 if any job failed."""
    for override in overrides:
        if key_of(override) == "resume" and not override.endswith(("auto'", "null")):
            raise FeedlineError(
                "To resume a sweep, repeat its command with hydra.sweep.dir=ITS_FOLDER."
            )
    with on_stop_signals(_stop_jobs):
        run_one = partial(run_job, trusts_all=trusts_all)
        folder, results = sweep(overrides, lambda: new_folder("sweep"), run_one)
    ranking = Ranking([result.folder for result in results], folder)
    write_rows(folder / "summary.csv", ranking.rows())
    log.info(f"\n{ranking.text()}\n")
    _log_best_command(ranking)
    log.info(
        f"The sweep is in {folder}\nTo review it: tensorboard --logdir {shlex.quote(str(folder))}"
    )
    failed = [result.folder.name for result in results if result.status != "finished"]
    if not failed:
        return 0
    log.error(f"{counted(len(failed), 'job')} of {len(results)} failed: {listing(failed)}")
    return 1


def _log_best_command(ranking: Ranking) -> None:
    if folds := ranking.folds():
        without_folds = [
            override
            for override in folds[0].entries[0].overrides
            if key_of(override) not in ("split.fold", "split.folds")
        ]
        log.info(f"To train with the best settings: {program()} {shlex.join(without_folds)}")
    elif best := ranking.best():
        log.info(f"To repeat the best run: {program()} {shlex.join(best.overrides)}")


def run_job(job: Job, *, trusts_all: bool) -> Result:
    """A job that fails gives a result too, so that the others still run."""
    folder = job.folder
    assert folder
    with terminal_output(), _free_slot(folder.parent, job.parallel) as slot:
        log.info(f"\nJob {folder.name}")
        # It is taken now, while the job holds nothing from stored runs.
        consent = consent_of(job, trusts_all=trusts_all)
        try:
            job, finished = continue_job(job, RunFolder(folder))
            if finished is not None:
                log.info("Finished already.")
                return finished
            return _train(replace(job, slot=slot), consent)
        except Exception as error:
            log.error(error if isinstance(error, FeedlineError) else traceback.format_exc())
            result = Result.read_if_intact(folder) or Result(folder, "failed")
            return replace(result, status="failed", error=str(error))
        except KeyboardInterrupt:
            log.info(
                f"To go on with the sweep, repeat its command with hydra.sweep.dir={folder.parent}"
            )
            raise
        finally:
            # Reference cycles would keep this job's data and model alive during the next job.
            gc.collect()


def _train(job: Job, consent: Consent) -> Result:
    # These import torch and Optuna: a mistyped key needs neither, and a plain sweep no Optuna.
    from feedline.training.run import run

    pruner = None
    if job.search:
        from feedline.sweeps.search import Pruner

        pruner = Pruner(job.search)
    # The sweep keeps every result until it ends, and has no use for the models.
    return replace(run(job, consent, pruner), model=None)


def _stop_jobs(number: int, frame: object) -> None:
    """Jobs in other processes get a moment to save, before their launcher ends them."""
    jobs = [
        child
        for child in psutil.Process().children()
        if "resource_tracker" not in str(child.cmdline())
    ]
    for job in jobs:
        job.terminate()
    psutil.wait_procs(jobs, timeout=5)
    log.info("To go on with the sweep, repeat its command with hydra.sweep.dir=ITS_FOLDER")
    raise Stop(number)


@contextmanager
def _free_slot(sweep_folder: Path, parallel: int) -> Iterator[int]:
    """A number that no job running beside this one has. It chooses the GPU."""
    if parallel == 1:
        yield 0
        return
    for slot in count():
        try:
            lock = FileLock(sweep_folder / f".slot-{slot}").acquire(timeout=0)
        except Timeout:
            continue
        with lock:
            yield slot
        return
