"""The job that a command line without `-m` stands for."""

from pathlib import Path

from feedline.config.compose import compose
from feedline.config.job import Job
from feedline.config.overrides import key_of, value_of
from feedline.files.system import look_afresh
from feedline.runs.folder import RunFolder
from feedline.runs.resume_config import resuming_job


def single_job(overrides: list[str]) -> Job:
    look_afresh()
    resume = None
    for override in overrides:
        if key_of(override) == "resume":
            resume = value_of(override)
    if resume in (None, "auto"):
        return compose(overrides)
    folder = RunFolder.existing(Path(str(resume)).expanduser(), "resume")
    return resuming_job(overrides, folder.path, folder.saved_job())
