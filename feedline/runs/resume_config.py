"""The config of a run that goes on: the saved one, with those changes that keep its meaning."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from feedline.config import groups
from feedline.config.clashes import clashes_in, engine_value
from feedline.config.job import Job
from feedline.config.overrides import key_of, value_of
from feedline.config.schema import Config, Trait, flatten, to_plain
from feedline.config.traits import SHARED_KEYS, is_path_key, may_change_on_resume
from feedline.config.validation import check_config
from feedline.errors import FeedlineError, suggestion
from feedline.runs.format.job import SavedJob

log = logging.getLogger(__name__)
#: Plain values by their dotted keys.
Settings = dict[str, Any]


def resuming_job(overrides: list[str], folder: Path, saved: SavedJob) -> Job:
    """For `resume=FOLDER`. Hydra has no say: the files in conf/ may have changed since."""
    config = replace(saved.config, resume=str(folder))
    # The other overrides wait for `resumed_config`, but this one says how many processes to start.
    devices = _overridden(overrides, saved).get("trainer.devices", config.trainer.devices)
    config = with_settings(config, {"trainer.devices": devices})
    return Job(config, overrides, saved.choices, folder)


def resumed_config(job: Job, saved: SavedJob, settled: Config | None) -> Config:
    """`settled` is the last checkpoint's config, if there is one. Its `auto` keys have values."""
    config = settled or saved.config
    at_first_start = flat_settings(saved.config)
    current = flat_settings(config)

    wanted = _wanted_settings(job, saved, at_first_start)
    unknown = [key for key in wanted if key not in current and key not in at_first_start]
    if unknown:
        raise FeedlineError(f"The run has no key {unknown[0]}.{suggestion(unknown[0], current)}")

    changes = {}
    for key, value in _normalised(wanted, config).items():
        if may_change_on_resume(key, config):
            changes[key] = value
        elif value not in (current.get(key), at_first_start.get(key)):
            raise _refusal(key, current.get(key), value)
    changes = _to_settle_again(changes, at_first_start, current) | changes
    if settled:
        _log_new_length(changes, current)
    return with_settings(with_settings(config, changes), job.objects, check=False)


def with_task_as_asked(settled: Config, first: Config) -> Config:
    """A task that is named has another store than `auto`, and would decode all the data again.

    A run of the first reading version keeps its task, which `auto` may no longer choose.
    """
    if settled.dataset.reads_as_version_1:
        return settled
    return replace(settled, dataset=replace(settled.dataset, task=first.dataset.task))


def _wanted_settings(job: Job, saved: SavedJob, at_first_start: Settings) -> Settings:
    """With `resume=FOLDER` these are the overrides; with a repeated command, the whole config."""
    if job.config.resume in (None, "auto"):
        wanted = {}
        for key, value in flat_settings(with_absolute_paths(job.config)).items():
            # What is still `auto` keeps the value that it was given then.
            is_still_auto = value == "auto" and at_first_start.get(key) == "auto"
            if not is_still_auto:
                wanted[key] = value
    else:
        wanted = _overridden(job.overrides, saved)
    wanted.pop("resume", None)
    return wanted


def _overridden(overrides: list[str], saved: SavedJob) -> Settings:
    settings = {}
    for override in overrides:
        key, value = key_of(override), value_of(override)
        if key in groups.GROUPS:
            if value != saved.choices.get(key):
                raise _refusal(key, saved.choices.get(key), value)
        elif not key.startswith("hydra"):
            settings[key] = value
    return settings


def _normalised(wanted: Settings, config: Config) -> Settings:
    """Passed through the schema, so that 1e-3 and 0.001, or 2 and "2", compare as equal."""
    current = flat_settings(config)
    known = {key: value for key, value in wanted.items() if key in current}
    checked = flat_settings(with_absolute_paths(with_settings(config, known)))
    return {key: checked.get(key, value) for key, value in wanted.items()}


def _to_settle_again(changes: Settings, at_first_start: Settings, current: Settings) -> Settings:
    """The keys that go back to the open value that they were first given."""
    reopened = {
        key: at_first_start[key]
        for key, shared in SHARED_KEYS.items()
        if Trait.PER_MACHINE in shared.traits and at_first_start[key] in ("auto", "cuda")
    }
    max_steps = current["trainer.max_steps"]
    has_new_max_steps = changes.get("trainer.max_steps", max_steps) != max_steps
    if has_new_max_steps and at_first_start["trainer.max_epochs"] == "auto":
        reopened["trainer.max_epochs"] = "auto"
    # A length that the user gives is trained in full, also where the run had stopped early.
    has_new_length = has_new_max_steps or changes.get("trainer.max_epochs", "auto") != "auto"
    if has_new_length and at_first_start["trainer.early_stopping"] == "auto":
        reopened["trainer.early_stopping"] = "auto"
    if has_new_length and at_first_start["trainer.max_steps"] is None:
        reopened["trainer.max_steps"] = None
    return reopened


def _log_new_length(changes: Settings, current: Settings) -> None:
    for key in ("trainer.max_epochs", "trainer.max_steps"):
        if key in changes and changes[key] not in (current[key], "auto"):
            log.info(
                f"{key} goes from {current[key]} to {changes[key]}: the learning rate follows the "
                "new schedule from the current step on."
            )


def _refusal(key: str, saved: object, wanted: object) -> FeedlineError:
    return FeedlineError(
        f"{key} cannot change within a run: it was saved as {saved}, and is now {wanted}. "
        "Leave it as it was, or start a new run from these weights with model.weights."
    )


def flat_settings(config: Config) -> Settings:
    return flatten(to_plain(config))


def whole_settings(config: Config) -> Settings:
    """By `group.name`. Unlike in `flat_settings`, an option that is a mapping stays whole."""
    settings: Settings = {}
    for name, value in to_plain(config).items():
        if isinstance(value, dict):
            settings |= {f"{name}.{inner_name}": item for inner_name, item in value.items()}
        else:
            settings[name] = value
    return settings


def with_settings(config: Config, settings: Settings, *, check: bool = True) -> Config:
    """The config with these dotted keys set. Objects from Python cannot be checked.

    A key that the plug-in takes from the engine is set for the plug-in, as it was at the start.
    """
    if not check:
        for key, value in settings.items():
            config = _with_unchecked(config, key, value)
        return config
    plain = to_plain(config)
    clashes = clashes_in(config)
    for key, value in settings.items():
        group, _, name = key.partition(".")
        if name:
            plain[group][name] = value
        else:
            plain[key] = value
        if key in clashes:
            clashes[key] = engine_value(key, value)
    return check_config(plain, clashes)


def _with_unchecked(config: Config, key: str, value: Any) -> Config:
    group, name = key.split(".")
    section = getattr(config, group)
    if key in SHARED_KEYS and key not in clashes_in(config):
        changes = {name: value}
    else:
        changes = {"options": section.options | {name: value}}
        if key in SHARED_KEYS:
            changes[name] = engine_value(key, value)
    return replace(config, **{group: replace(section, **changes)})


def with_absolute_paths(config: Config) -> Config:
    """So that a run can be resumed from any working directory."""
    paths = {}
    for key, value in flat_settings(config).items():
        is_in_a_group = key.count(".") == 1
        if is_in_a_group and isinstance(value, str) and value and is_path_key(key, config):
            paths[key] = value if "://" in value else str(Path(value).expanduser().absolute())
    return with_settings(config, paths, check=False)
