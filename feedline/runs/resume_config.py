"""The config of a run that goes on: the saved one, with those changes that keep its meaning."""

import logging
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from feedline.config import groups
from feedline.config.compose import Job
from feedline.config.overrides import PATH_KEY, key_of, parse
from feedline.config.schema import Config, flatten, to_plain
from feedline.config.validation import check_config
from feedline.errors import FeedlineError, suggestion
from feedline.runs.format.config import read_config

log = logging.getLogger(__name__)
SPEED_ONLY = re.compile(
    r"resume|loader\.(num_workers|pin_memory|cache|cache_limit|timeout)"
    r"|trainer\.(checkpoint_\w+|log_every|devices?|threads|histograms|profile)"
)
_MAY_CHANGE = re.compile(
    SPEED_ONLY.pattern
    + r"|dataset\.(path|val_path|test_path|root|labels|masks|partition|on_error|max_\w+|download)"
    + r"|trainer\.(max_\w+|early_stopping|precision|compile|deterministic)"
)


@dataclass(frozen=True)
class SavedJob:
    """What a run folder says about how it was started."""

    settings: dict[str, Any]
    choices: dict[str, str | None]
    overrides: list[str]


def resuming_job(overrides: list[str], folder: Path, saved: SavedJob) -> Job:
    """For `resume=FOLDER`. Hydra has no say: the files in conf/ may have changed since."""
    config = replace(read_config(saved.settings), resume=str(folder))
    count = _overridden(overrides, saved).get("trainer.devices", config.trainer.devices)
    config = with_settings(config, {"trainer.devices": count})
    return Job(config, overrides, saved.choices, folder)


def resumed_config(job: Job, saved: SavedJob, settled: dict[str, Any] | None) -> Config:
    """`settled` is the last checkpoint's config, if there is one."""
    asked = flatten(to_plain(read_config(saved.settings)))
    config = read_config(settled or saved.settings)
    before = flatten(to_plain(config))
    if job.config.resume in (None, "auto"):
        wanted = flatten(to_plain(with_absolute_paths(job.config)))
        # What is still `auto` keeps the value that it was given then.
        wanted = {
            key: value for key, value in wanted.items() if not value == asked.get(key) == "auto"
        }
    else:
        wanted = _overridden(job.overrides, saved)
    wanted.pop("resume", None)
    for key in wanted.keys() - before.keys() - asked.keys():
        raise FeedlineError(f"The run has no key {key}.{suggestion(key, before)}")
    # Through the schema, so that 1e-3 and 0.001, or 2 and "2", compare as equal.
    checked = with_absolute_paths(
        with_settings(config, {k: v for k, v in wanted.items() if k in before})
    )
    after = flatten(to_plain(checked))
    changes = {}
    for key, value in wanted.items():
        value = after.get(key, value)
        if _MAY_CHANGE.fullmatch(key):
            changes[key] = value
        elif value not in (before.get(key), asked.get(key)):
            raise _refusal(key, before.get(key), value)
    for key in ("trainer.device", "trainer.precision", "loader.num_workers", "loader.pin_memory"):
        if asked[key] in ("auto", "cuda"):
            changes.setdefault(key, asked[key])  # This may be another machine.
    if (
        changes.get("trainer.max_steps", before["trainer.max_steps"]) != before["trainer.max_steps"]
        and asked["trainer.max_epochs"] == "auto"
    ):
        changes.setdefault("trainer.max_epochs", "auto")
    for key in ("trainer.max_epochs", "trainer.max_steps"):
        if settled and changes.get(key, before[key]) not in (before[key], "auto"):
            log.info(
                f"{key} goes from {before[key]} to {changes[key]}: the learning rate follows the "
                "new schedule from the current step on."
            )
    return with_settings(with_settings(config, changes), job.objects, check=False)


def with_settings(config: Config, settings: dict[str, Any], *, check: bool = True) -> Config:
    """The config with these dotted keys set. Objects from Python cannot be checked."""
    if check:
        plain = to_plain(config)
        for key, value in settings.items():
            section, _, name = key.partition(".")
            (plain[section] if name else plain)[name or section] = value
        return check_config(plain)
    for key, value in settings.items():
        section, name = key.split(".")
        part = getattr(config, section)
        change = {name: value} if hasattr(part, name) else {"options": part.options | {name: value}}
        config = replace(config, **{section: replace(part, **change)})
    return config


def with_absolute_paths(config: Config) -> Config:
    """So that a run can be resumed from any working directory."""
    paths = {
        key: str(Path(value).expanduser().absolute())
        for key, value in flatten(to_plain(config)).items()
        if PATH_KEY.fullmatch(key) and key.count(".") == 1 and isinstance(value, str) and value
    }
    return with_settings(config, paths, check=False)


def _overridden(overrides: list[str], saved: SavedJob) -> dict[str, Any]:
    wanted = {}
    for override in overrides:
        key, value = key_of(override), parse(override).value()
        if key in groups.GROUPS and value != saved.choices.get(key):
            raise _refusal(key, saved.choices.get(key), value)
        if key not in groups.GROUPS and not key.startswith("hydra"):
            wanted[key] = value
    return wanted


def _refusal(key: str, saved: Any, current: Any) -> FeedlineError:
    return FeedlineError(
        f"{key} cannot change within a run: it was saved as {saved}, and is now {current}. "
        "Leave it as it was, or start a new run from these weights with model.weights."
    )
