"""The job of one run in a folder of folds."""

from copy import deepcopy
from dataclasses import replace
from typing import Any

from feedline.config.job import Job
from feedline.config.overrides import key_of
from feedline.runs.resume_config import with_settings

#: The objects from Python that training changes. A fold must not start where another has ended.
_TRAINED_OBJECTS = ("model.factory", "optimizer.name", "trainer.loss")


def job_within(job: Job, name: str, settings: dict[str, Any]) -> Job:
    assert job.folder
    changes = [f"{key}={str(value).lower()}" for key, value in settings.items()]
    # They are copied together, so that an optimiser's parameters are those of the copied model.
    copies = deepcopy({key: job.objects[key] for key in _TRAINED_OBJECTS if key in job.objects})
    return replace(
        job,
        config=with_settings(job.config, settings | copies, check=False),
        overrides=with_overrides(job.overrides, changes),
        objects=job.objects | copies,
        folder=job.folder / name,
        in_sweep=True,
        search=None,
    )


def with_overrides(overrides: list[str], changes: list[str]) -> list[str]:
    """Each change takes the place of the override of its key. None of them says `resume`."""
    changed = set(map(key_of, changes))
    kept = [override for override in overrides if key_of(override) not in changed]
    return [override for override in [*kept, *changes] if key_of(override) != "resume"]
