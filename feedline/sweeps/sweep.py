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

from feedline.config.compose import compose, sweep
from feedline.config.job import Job
from feedline.config.overrides import key_of, parse, quote_overrides, value_of
from feedline.errors import FeedlineError, counted, listing
from feedline.files.spreadsheets import write_rows
from feedline.files.writing import FileInUse
from feedline.plugins.guard import Consent
from feedline.runs.folder import new_folder
from feedline.runs.folds import fold_name
from feedline.runs.format.result import Result
from feedline.runs.trust import consent_of
from feedline.runtime import cluster
from feedline.runtime.signals import Stop, ask_to_stop, on_stop_signals
from feedline.runtime.terminal import log, program, terminal_output
from feedline.sweeps.folds.cross_validation import cross_validate
from feedline.sweeps.folds.jobs import with_overrides
from feedline.sweeps.ranking import Ranking
from feedline.sweeps.stored_jobs import Train, finish_job
from feedline.sweeps.torchrun import sweep_on_ranks


def run_sweep(overrides: list[str], *, trusts_all: bool) -> int:
    """Gives the exit status: 1 if any job failed."""
    for override in overrides:
        if key_of(override) == "resume" and not override.endswith(("auto'", "null")):
            raise FeedlineError(
                "To resume a sweep, repeat its command with hydra.sweep.dir=ITS_FOLDER."
            )
    if _is_one_cross_validation(overrides):
        job = compose(overrides)
        run_folds(job, consent_of(job, trusts_all=trusts_all))
        return 0
    drive = partial(_sweep_and_rank, overrides, trusts_all=trusts_all)
    if cluster.has_other_ranks():
        return sweep_on_ranks(overrides, drive, _train)
    return drive(_train)


def _is_one_cross_validation(overrides: list[str]) -> bool:
    """With nothing else to vary, `-m` changes nothing: the folds are the jobs."""
    if any(parse(override).is_sweep_override() for override in overrides):
        return False
    folds = [value_of(override) for override in overrides if key_of(override) == "split.fold"]
    is_search = "hydra/sweeper" in map(key_of, overrides)
    return bool(folds) and not isinstance(folds[-1], int) and not is_search


def _sweep_and_rank(overrides: list[str], train: Train, *, trusts_all: bool) -> int:
    with on_stop_signals(_stop_jobs):
        run_one = partial(run_job, train=train, trusts_all=trusts_all)
        folder, results = sweep(overrides, lambda: new_folder("sweep"), run_one)
    # A search that has started over has come by some jobs twice.
    results = list({result.folder: result for result in results}.values())
    # The jobs may have run elsewhere, and a mistyped key should not wait for these imports.
    from feedline.reporting.pages.sweep import write_sweep_page

    ranking = Ranking([result.folder for result in results], folder)
    try:
        write_rows(folder / "summary.csv", ranking.rows())
    except FileInUse as error:
        log.warning(error)
    page = write_sweep_page(folder, ranking.records(), ranking.varied, ranking.score_names)
    log.info(f"\n{ranking.text()}\n")
    _log_best_command(ranking)
    command = f"tensorboard --logdir {shlex.quote(folder.as_posix())}"
    log.info(f"The sweep is in {folder}\nTo review it: {command}")
    if page:
        log.info(f"Its report, for a browser: {page}")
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
    folds = ranking.folds()
    if len(folds) > 1:
        without_folds = [
            override
            for override in folds[0].entries[0].overrides
            if key_of(override) not in ("split.fold", "split.folds")
        ]
        log.info(f"To train with the best settings: {program()} {shlex.join(without_folds)}")
    elif not folds and (best := ranking.best()):
        log.info(f"To repeat the best run: {program()} {shlex.join(best.overrides)}")


def run_folds(job: Job, consent: Consent) -> Result:
    """A cross-validation that is no job of a sweep."""
    if cluster.has_other_ranks():
        return sweep_on_ranks(job.hydra_overrides, partial(cross_validate, job, consent), _train)
    if job.launcher == "basic":
        return cross_validate(job, consent, _train)
    if job.objects or job.sampler is not None:
        raise FeedlineError(
            f"hydra/launcher={job.launcher} cannot hand objects from Python to its processes. "
            "Leave it out, or name them as module:callable."
        )
    launch = partial(_launch, job.hydra_overrides, trusts_all=consent.trusts_all)
    return cross_validate(job, consent, _train, launch)


def _launch(hydra_overrides: list[str], jobs: list[Job], *, trusts_all: bool) -> list[Result]:
    """Has Hydra's launcher run these folds, which are the same but for `split.fold`."""
    first = jobs[0]
    assert first.folder
    folds = ",".join(str(job.config.split.fold) for job in jobs)
    name = fold_name("${split.fold}") if len(jobs) > 1 else first.folder.name
    parent = first.folder.parent
    placing = [f"split.fold={folds}", f"hydra.sweep.subdir={name}"]
    placing += quote_overrides([f"hydra.sweep.dir={parent.as_posix()}"])
    overrides = with_overrides([*first.overrides, *hydra_overrides], placing)
    with on_stop_signals(_stop_jobs):
        run_one = partial(run_job, train=_train, trusts_all=trusts_all)
        return sweep(overrides, lambda: parent, run_one)[1]


def run_job(job: Job, train: Train, *, trusts_all: bool) -> Result:
    """A job that fails gives a result too, so that the others still run."""
    folder = job.folder
    assert folder
    with terminal_output(), _free_slot(folder.parent, job.parallel) as slot:
        log.info(f"\nJob {folder.name}")
        # It is taken now, while the job holds nothing from stored runs.
        consent = consent_of(job, trusts_all=trusts_all)
        job = replace(job, slot=slot)
        try:
            if job.config.split.cross_validates:
                return cross_validate(job, consent, train)
            return finish_job(job, consent, train)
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
