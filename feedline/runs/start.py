"""Where a run starts: in a new folder, or in an old one from its last checkpoint."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from feedline.config.job import Job
from feedline.config.schema import Config
from feedline.errors import FeedlineError
from feedline.runs.checkpoints import Checkpoints
from feedline.runs.folder import OUTPUTS, RunFolder
from feedline.runs.format.checkpoint import Checkpoint
from feedline.runs.format.job import SavedJob
from feedline.runs.format.result import Result
from feedline.runs.progress import MetricsRow
from feedline.runs.resume_config import resumed_config, with_absolute_paths
from feedline.runs.stored_defaults import with_stored_defaults
from feedline.runtime.cluster import slurm_job_id
from feedline.runtime.distributed.ranks import Ranks


@dataclass(frozen=True)
class Start:
    folder: RunFolder
    config: Config
    checkpoint: Checkpoint | None
    is_new: bool


@dataclass(frozen=True)
class _StoredRun:
    """What an earlier start left in the folder."""

    job: SavedJob
    checkpoint: Checkpoint | None
    #: The metric that has chosen the best epoch so far.
    monitor: str | None


@contextmanager
def begin(job: Job, ranks: Ranks) -> Iterator[Start]:
    """Rank 0 holds the folder, and tells the others what it found there."""
    with ExitStack() as stack:
        held_folder: RunFolder | None = None

        def open_folder() -> tuple[Path, _StoredRun | None]:
            nonlocal held_folder
            held_folder, is_new = choose_folder(job)
            stack.enter_context(held_folder.held())
            if is_new:
                held_folder.claim(job)
                return held_folder.path, None
            return held_folder.path, _read_stored_run(held_folder)

        path, stored = ranks.from_main(open_folder)
        folder = held_folder or RunFolder(path)
        if stored is None:
            config = _with_monitor(with_absolute_paths(job.config), job.sweep_monitor)
            yield Start(folder, config, checkpoint=None, is_new=True)
            return
        is_repeated_command = job.config.resume in (None, "auto")
        if is_repeated_command:
            job = with_stored_defaults(job, [stored.job])
        settled = stored.checkpoint.config if stored.checkpoint else None
        config = resumed_config(job, stored.job, settled)
        config = _with_monitor(config, stored.monitor or job.sweep_monitor)
        if ranks.is_main:
            folder.record_resume(job, config)
        yield Start(folder, config, stored.checkpoint, is_new=False)


def choose_folder(job: Job) -> tuple[RunFolder, bool]:
    """The run's folder, and whether the run is a new one."""
    resume = job.config.resume
    if resume not in (None, "auto"):
        return RunFolder.existing(Path(str(resume)).expanduser(), "resume"), False
    if resume is None and job.folder is None:
        return RunFolder.new(f"{job.choices['dataset']}_{job.choices['model']}"), True
    folder = RunFolder(job.folder or _slurm_folder())
    may_go_on = resume == "auto" or job.in_sweep
    return folder, not (may_go_on and folder.holds_run())


def _slurm_folder() -> Path:
    slurm_job = slurm_job_id()
    if not slurm_job:
        raise FeedlineError(
            "resume=auto needs a folder that is the same each time. "
            "Give hydra.run.dir=outputs/NAME, or run under Slurm."
        )
    return OUTPUTS / f"slurm-{slurm_job}"


def _read_stored_run(folder: RunFolder) -> _StoredRun:
    checkpoints = Checkpoints(folder.path)
    checkpoints.remove_leftovers()
    saved = folder.saved_job()
    checkpoint = checkpoints.load("last", repair=True)
    history = checkpoint.progress.history if checkpoint else []
    return _StoredRun(saved, checkpoint, _stored_monitor(folder.path, history))


def _stored_monitor(folder: Path, history: list[MetricsRow]) -> str | None:
    result = Result.read_if_intact(folder)
    if result and result.monitor:
        return result.monitor
    # Without `trainer.monitor`, the first of a task's metrics is the one that is monitored.
    for column in history[0] if history else ():
        if column.startswith("val_") and column != "val_loss":
            return column.removeprefix("val_")
    return None


def _with_monitor(config: Config, monitor: str | None) -> Config:
    """Unless the user names one, stored work keeps its metric when the task's default changes."""
    if config.trainer.monitor is not None:
        return config
    return replace(config, trainer=replace(config.trainer, monitor=monitor))
