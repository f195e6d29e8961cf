"""`-m`: runs each job of a sweep, goes on past failures, and ranks the results."""

import gc
import shlex
import signal
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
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
from feedline.files.writing import FileInUse
from feedline.plugins.guard import Consent
from feedline.runs.folder import RunFolder, new_folder
from feedline.runs.format.result import Result
from feedline.runs.trust import consent_of
from feedline.runtime import cluster
from feedline.runtime.signals import Stop, ask_to_stop, on_stop_signals
from feedline.runtime.terminal import log, program, terminal_output
from feedline.sweeps.ranking import Ranking
from feedline.sweeps.stored_jobs import continue_job
from feedline.sweeps.torchrun import Train, sweep_on_ranks


def run_sweep(overrides: list[str], *, trusts_all: bool) -> int:
    """Gives the exit status: 1 if any job failed."""
    for override in overrides:
        if key_of(override) == "resume" and not override.endswith(("auto'", "null")):
            raise FeedlineError(
                "To resume a sweep, repeat its command with hydra.sweep.dir=ITS_FOLDER."
            )
    drive = partial(_sweep_and_rank, overrides, trusts_all=trusts_all)
    if cluster.has_other_ranks():
        return sweep_on_ranks(overrides, drive, _train)
    return drive(_train)


def _sweep_and_rank(overrides: list[str], train: Train, *, trusts_all: bool) -> int:
    with on_stop_signals(_stop_jobs):
        run_one = partial(run_job, train=train, trusts_all=trusts_all)
        folder, results = sweep(overrides, lambda: new_folder("sweep"), run_one)
    ranking = Ranking([result.folder for result in results], folder)
    try:
        write_rows(folder / "summary.csv", ranking.rows())
    except FileInUse as error:
        log.warning(error)
    log.info(f"\n{ranking.text()}\n")
    _log_best_command(ranking)
    command = f"tensorboard --logdir {shlex.quote(folder.as_posix())}"
    log.info(f"The sweep is in {folder}\nTo review it: {command}")
    out_of_time = [result.folder.name for result in results if result.status == "interrupted"]
    if out_of_time:
        log.error(
            f"{counted(len(out_of_time), 'job')} ran out of time more often than "
            f"hydra.launcher.max_num_timeout allows: {listing(out_of_time)}. "
            f"To go on, repeat the command with hydra.sweep.dir={folder}"
        )
    failed = [result.folder.name for result in results if result.status == "failed"]
    if failed:
        log.error(f"{counted(len(failed), 'job')} of {len(results)} failed: {listing(failed)}")
    return 1 if failed or out_of_time else 0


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


def run_job(job: Job, train: Train, *, trusts_all: bool) -> Result:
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
            return train(replace(job, slot=slot), consent)
        except Exception as error:
            if cluster.is_refusal_to_requeue(error):
                return Result.read_if_intact(folder) or Result(folder, "interrupted")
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
    jobs = []
    for child in psutil.Process().children():
        with suppress(psutil.Error):  # The child has ended meanwhile.
            if "resource_tracker" not in str(child.cmdline()):
                jobs.append(child)
    ask_to_stop([job.pid for job in jobs], signal.SIGTERM)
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
