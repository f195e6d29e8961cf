"""The job that a command line without `-m` stands for."""

from pathlib import Path

from feedline.config.compose import Job, compose
from feedline.config.overrides import key_of, parse
from feedline.runs.folder import RunFolder
from feedline.runs.resume_config import resuming_job


def single_job(overrides: list[str]) -> Job:
    asked = [parse(override).value() for override in overrides if key_of(override) == "resume"]
    if not asked or asked[-1] in (None, "auto"):
        return compose(overrides)
    folder = RunFolder.existing(Path(str(asked[-1])).expanduser(), "resume")
    return resuming_job(overrides, folder.path, folder.saved_job())
