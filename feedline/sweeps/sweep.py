"""`-m`: runs each job of a sweep, goes on past failures, and ranks the results."""

import gc
import shlex
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import count

import psutil
from filelock import FileLock, Timeout

from feedline.config.compose import Job, sweep
from feedline.config.overrides import key_of
from feedline.config.schema import flatten, to_plain
from feedline.errors import FeedlineError, counted, listing
from feedline.runs import code_record
from feedline.runs.folder import RunFolder, new_folder
from feedline.runs.format.config import read_config
from feedline.runs.result import Result, write_rows
from feedline.runs.resume_config import SPEED_ONLY, with_absolute_paths
from feedline.runtime.signals import Stop, on_stop_signals
from feedline.runtime.terminal import log, program, terminal_output
from feedline.sweeps.ranking import Ranking


def run_sweep(overrides: list[str]) -> int:
    if any(key_of(one) == "resume" and not one.endswith(("auto'", "null")) for one in overrides):
        raise FeedlineError(
            "To resume a sweep, repeat its command with hydra.sweep.dir=ITS_FOLDER."
        )
    with on_stop_signals(_stop_jobs):
        folder, results = sweep(overrides, lambda: new_folder("sweep"), run_job)
    ranking = Ranking([result.folder for result in results], folder)
    write_rows(folder / "summary.csv", ranking.rows())
    log.info(f"\n{ranking.text()}\n")
    if folds := ranking.folds():
        kept = [
            one for one in folds[0].entries[0].overrides if not key_of(one).startswith("split.fold")
        ]
        log.info(f"To train with the best settings: {program()} {shlex.join(kept)}")
    elif best := ranking.best():
        log.info(f"To repeat the best run: {program()} {shlex.join(best.overrides)}")
    log.info(
        f"The sweep is in {folder}\nTo review it: tensorboard --logdir {shlex.quote(str(folder))}"
    )
    if failed := [result.folder.name for result in results if result.status != "finished"]:
        log.error(f"{counted(len(failed), 'job')} of {len(results)} failed: {listing(failed)}")
    return int(bool(failed))


def run_job(job: Job) -> Result:
    from feedline.training.run import run

    assert job.folder
    with terminal_output(), _slot(job) as slot:
        log.info(f"\nJob {job.folder.name}")
        try:
            if (finished := _reusable(job, RunFolder(job.folder))) is not None:
                log.info("Finished already.")
                return finished
            pruner = None
            if job.search:
                from feedline.sweeps.search import Pruner

                pruner = Pruner(job.search)
            return replace(run(replace(job, slot=slot), pruner), model=None)
        except Exception as error:
            log.error(error if isinstance(error, FeedlineError) else traceback.format_exc())
            result = Result.read(job.folder) or Result(job.folder, "failed")
            return replace(result, status="failed", error=str(error))
        except KeyboardInterrupt:
            log.info(
                "To go on with the sweep, repeat its command with "
                f"hydra.sweep.dir={job.folder.parent}"
            )
            raise
        finally:
            gc.collect()


def _reusable(job: Job, folder: RunFolder) -> Result | None:
    """The result of an earlier start. A run of other code or settings is moved aside."""
    if not folder.holds_run():
        return None
    result = Result.read(folder.path)
    now = flatten(to_plain(with_absolute_paths(job.config)))
    then = flatten(to_plain(read_config(folder.saved_job().settings)))
    changed = [
        key for key in now | then if now.get(key) != then.get(key) and not SPEED_ONLY.fullmatch(key)
    ]
    changed += code_record.edited(result.code if result else {})
    if not changed:
        return result if result and result.status == "finished" else None
    with folder.held():
        pass  # Fails if the job is running elsewhere.
    names = (folder.path.with_name(f"{folder.path.name}.old{number}") for number in count(1))
    aside = folder.path.rename(next(name for name in names if not name.exists()))
    log.warning(f"Changed: {listing(changed)}. The job starts anew; its old run is in {aside}")
    return None


def _stop_jobs(number: int, frame: object) -> None:
    """Jobs in other processes get a moment to save, before their launcher ends them."""
    jobs = [
        one for one in psutil.Process().children() if "resource_tracker" not in str(one.cmdline())
    ]
    for job in jobs:
        job.terminate()
    psutil.wait_procs(jobs, timeout=5)
    log.info("To go on with the sweep, repeat its command with hydra.sweep.dir=ITS_FOLDER")
    raise Stop(number)


@contextmanager
def _slot(job: Job) -> Iterator[int]:
    """A number that no job running beside this one has. It chooses the GPU."""
    assert job.folder
    if job.parallel == 1:
        yield 0
        return
    for slot in count():
        try:
            lock = FileLock(job.folder.parent / f".slot-{slot}").acquire(timeout=0)
        except Timeout:
            continue
        with lock:
            yield slot
        return
