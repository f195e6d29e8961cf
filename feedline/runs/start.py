"""Where a run starts: in a new folder, or in an old one from its last checkpoint."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from feedline.config.compose import Job
from feedline.config.schema import Config
from feedline.errors import FeedlineError
from feedline.runs.checkpoints import Checkpoints
from feedline.runs.folder import OUTPUTS, RunFolder
from feedline.runs.resume_config import resumed_config, with_absolute_paths
from feedline.runtime.ranks import Ranks


@dataclass
class Start:
    folder: RunFolder
    config: Config
    checkpoint: dict[str, Any] | None
    is_new: bool


@contextmanager
def begin(job: Job, ranks: Ranks) -> Iterator[Start]:
    """Rank 0 holds the folder, and tells the others what it found there."""
    with ExitStack() as stack:
        held: list[RunFolder] = []

        def open_folder() -> tuple:
            folder, is_new = _choose(job)
            held.append(stack.enter_context(folder.held()))
            if is_new:
                folder.claim(job)
                return folder.path, None, None
            checkpoints = Checkpoints(folder.path)
            checkpoints.remove_leftovers()
            return folder.path, folder.saved_job(), checkpoints.load("last", repair=True)

        path, saved, checkpoint = ranks.from_main(open_folder)
        folder = held[0] if held else RunFolder(path)
        config = with_absolute_paths(job.config)
        if saved:
            config = resumed_config(job, saved, checkpoint and checkpoint["config"])
            if ranks.is_main:
                folder.record_resume(job, config)
        yield Start(folder, config, checkpoint, saved is None)


def _choose(job: Job) -> tuple[RunFolder, bool]:
    resume, named = job.config.resume, job.folder
    if resume not in (None, "auto"):
        return RunFolder.existing(Path(str(resume)).expanduser(), "resume"), False
    if resume == "auto" and named is None:
        if not (slurm_job := os.environ.get("SLURM_JOB_ID")):
            raise FeedlineError(
                "resume=auto needs a folder that is the same each time. "
                "Give hydra.run.dir=outputs/NAME, or run under Slurm."
            )
        named = OUTPUTS / f"slurm-{slurm_job}"
    if named is None:
        return RunFolder.new(f"{job.choices['dataset']}_{job.choices['model']}"), True
    folder = RunFolder(named)
    return folder, not (folder.holds_run() and (resume or job.in_sweep))
