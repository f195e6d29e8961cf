"""How a run was asked for: `.hydra/` for its first start, and `resumes/N/` for each later one.

Each of those folders has `config.yaml`, `overrides.yaml` and `hydra.yaml`, as Hydra lays them out.
"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml
from pydantic import TypeAdapter

from feedline.config.job import Job
from feedline.config.schema import Config
from feedline.errors import FeedlineError
from feedline.files.writing import write_text
from feedline.runs.format.config import read_config, write_config
from feedline.runs.format.limits import read_yaml

_CHOICES = TypeAdapter(dict[str, str | None])
_TEXTS = TypeAdapter(list[str])


@dataclass(frozen=True)
class SavedJob:
    """What a run folder says about its first start."""

    settings: dict[str, Any]
    choices: dict[str, str | None]
    overrides: list[str]
    #: As in `Job`. They are empty and None for a run that has no record of the user's YAML files.
    yaml_keys: frozenset[str]
    yaml_bases: frozenset[str] | None

    @cached_property
    def config(self) -> Config:
        """Checked on first use, so that a run can be listed whatever its config holds."""
        return read_config(self.settings)


def first_start_folder(run_folder: Path) -> Path:
    return run_folder / ".hydra"


def next_resume_folder(run_folder: Path) -> Path:
    resumes = run_folder / "resumes"
    return resumes / str(len(list(resumes.glob("*"))) + 1)


def write_job(folder: Path, job: Job, config: Config) -> None:
    """`config` is what the run starts with, which may differ from `job.config`."""
    hydra: dict[str, Any] = {"hydra": {"runtime": {"choices": job.choices, "cwd": str(Path.cwd())}}}
    if job.yaml_keys or job.yaml_bases:
        hydra["users_yaml"] = {"keys": sorted(job.yaml_keys), "bases": sorted(job.yaml_bases)}
    _write_yaml(folder / "overrides.yaml", job.overrides)
    _write_yaml(folder / "hydra.yaml", hydra)
    # The config comes last, since it is what marks the folder as a run's.
    _write_yaml(folder / "config.yaml", write_config(config) | {"resume": None})


def read_job(run_folder: Path) -> SavedJob:
    folder = first_start_folder(run_folder)
    try:
        settings = _read_yaml(folder / "config.yaml")
        hydra = _read_yaml(folder / "hydra.yaml")
        choices = hydra["hydra"]["runtime"]["choices"]
        users_yaml = hydra.get("users_yaml")
        return SavedJob(
            settings=dict(settings),
            choices=_CHOICES.validate_python(choices),
            overrides=_TEXTS.validate_python(_read_yaml(folder / "overrides.yaml")),
            yaml_keys=frozenset(_TEXTS.validate_python(users_yaml["keys"]) if users_yaml else ()),
            yaml_bases=frozenset(_TEXTS.validate_python(users_yaml["bases"]))
            if users_yaml
            else None,
        )
    except (KeyError, TypeError, ValueError):
        raise FeedlineError(f"{folder} cannot be read: it is not as feedline writes it.") from None


def _write_yaml(file: Path, content: object) -> None:
    write_text(file, yaml.safe_dump(content, sort_keys=False, allow_unicode=True))


def _read_yaml(file: Path) -> Any:
    try:
        return read_yaml(file)
    except (OSError, yaml.YAMLError, ValueError, LookupError, AttributeError) as error:
        # The last two come from a tag that does not fit its value, as in `!!bool 3`.
        raise FeedlineError(f"{file} cannot be read: {error}") from None
