"""Stored work goes on with the defaults that it began with, whatever a later release changes.

A default has changed if the stored command, composed today, gives another value for a key that the
user never asked for, on the command line or in a YAML file of their own.
"""

import logging
from collections.abc import Iterable
from dataclasses import replace
from enum import Enum
from typing import Any

from feedline.config import groups
from feedline.config.compose import compose
from feedline.config.job import Job
from feedline.config.overrides import key_of, overridden_keys
from feedline.config.schema import Config
from feedline.errors import FeedlineError
from feedline.runs.format.job import SavedJob
from feedline.runs.resume_config import Settings, whole_settings, with_absolute_paths, with_settings

log = logging.getLogger(__name__)


class _Absent(Enum):
    #: Stands for the value of an option that a config does not have.
    OPTION = "unset"


def with_stored_defaults(job: Job, stored_jobs: Iterable[SavedJob]) -> Job:
    """The job with the defaults of these runs: its own earlier start, or its sweep's other jobs."""
    if job.is_from_record:
        return job
    kept = job
    for saved in stored_jobs:
        kept = _with_text_of(saved, _with_defaults_of(saved, kept))
    if kept is not job:
        _log_differences(kept, job)
    return kept


def _with_defaults_of(saved: SavedJob, job: Job) -> Job:
    asked = _asked_keys(job, saved)
    differing = _unasked_differences(job, saved, asked)
    # Nearly always nothing differs, and the stored command need not be composed.
    repeated = _composed_today(saved, job) if differing else None
    if repeated is None:
        return job
    choices = dict(job.choices)
    for group in groups.GROUPS:
        if group not in asked and job.choices[group] == repeated.choices[group]:
            choices[group] = saved.choices.get(group)
    kept = {
        key: stored_value
        for key, stored_value in differing.items()
        if choices.get(_group_of(key)) == saved.choices.get(_group_of(key))
        and _is_changed_default(key, job, saved, repeated)
    }
    if not kept:
        return job
    config = with_settings(_with_values(job.config, kept), job.objects, check=False)
    return replace(job, config=config, choices=choices)


def _with_text_of(saved: SavedJob, job: Job) -> Job:
    """A table's path now adds `dataset.text=auto`, which earlier reading versions take as none."""
    dataset, stored = job.config.dataset, saved.config.dataset.text
    if dataset.reading_version >= 3 or dataset.text != "auto" or stored != []:
        return job
    return replace(job, config=replace(job.config, dataset=replace(dataset, text=stored)))


def _asked_keys(job: Job, saved: SavedJob) -> set[str]:
    """The keys and groups that the user sets now or set then. An option counts as a whole."""
    keys = overridden_keys([*job.overrides, *saved.overrides])
    keys |= {"resume", *job.yaml_keys, *saved.yaml_keys, *job.objects}
    return {".".join(key.split(".")[:2]) for key in keys}


def _unasked_differences(job: Job, saved: SavedJob, asked: set[str]) -> Settings:
    """The stored value of each key that differs although the user never set it."""
    stored = _settings(saved.config)
    rebased = _rebased_groups(job, saved)
    differing = {}
    for key in _differing_keys(_settings(job.config), stored):
        group = _group_of(key)
        is_chosen_anew = group in asked and job.choices.get(group) != saved.choices.get(group)
        # A preset may set keys of any group.
        is_rebased = group in rebased or "experiment" in rebased
        if key not in asked and not is_chosen_anew and not is_rebased:
            differing[key] = stored.get(key, _Absent.OPTION)
    return differing


def _rebased_groups(job: Job, saved: SavedJob) -> set[str]:
    """The groups whose file the user has edited so that it builds on another."""
    if saved.yaml_bases is None:
        return set()
    differing = {base.partition("/")[0] for base in job.yaml_bases ^ saved.yaml_bases}
    return {group for group in differing if job.choices.get(group) == saved.choices.get(group)}


def _composed_today(saved: SavedJob, job: Job) -> Job | None:
    """The stored command under today's `conf/`. None if, say, a file that it chose is gone."""
    if saved.overrides == job.overrides:
        return job
    # Hydra may import or read what a command names, so all else is taken from the user's own.
    users = {key_of(override): override for override in job.overrides}
    overrides = []
    for override in saved.overrides:
        if _decides_defaults(override):
            overrides.append(override)
        elif key_of(override) in users:
            overrides.append(users[key_of(override)])
    try:
        return compose(overrides)
    except FeedlineError:
        return None


def _decides_defaults(override: str) -> bool:
    """Whether it chooses a file in `conf/`, or gives the path that decides the format.

    Any other sets only its own key, which then counts as asked for.
    """
    key, value = key_of(override), override.partition("=")[2]
    if "${" in value:
        return False
    return key == "dataset.path" or (key in groups.GROUPS and ".." not in value)


def _is_changed_default(key: str, job: Job, saved: SavedJob, repeated: Job) -> bool:
    group = _group_of(key)
    value = _value_of(key, job.config)
    if value is _Absent.OPTION and job.choices[group] == saved.choices.get(group):
        # A bundled file never loses an option, so the user has taken this one out of their own.
        return False
    if job.choices.get(group) != repeated.choices.get(group):
        # The stored choice is no longer the default, and this command names it.
        return job.choices["experiment"] == saved.choices.get("experiment")
    # If the two commands give different values today, something else sets it, such as a preset.
    return value == _value_of(key, repeated.config)


def _with_values(config: Config, values: Settings) -> Config:
    present = {}
    for key, value in values.items():
        if value is _Absent.OPTION:
            config = _without_option(config, key)
        else:
            present[key] = value
    return with_settings(config, present)


def _without_option(config: Config, key: str) -> Config:
    group, _, name = key.partition(".")
    section = getattr(config, group)
    options = {other: value for other, value in section.options.items() if other != name}
    return replace(config, **{group: replace(section, options=options)})


def _log_differences(kept: Job, today: Job) -> None:
    kept_values = kept.choices | _settings(kept.config)
    todays_values = today.choices | _settings(today.config)
    differences = [
        f"{key}={kept_values.get(key, 'unset')} (today {todays_values.get(key, 'unset')})"
        for key in _differing_keys(kept_values, todays_values)
    ]
    log.info(f"Defaults have changed, and the stored ones stay: {', '.join(differences)}")


def _settings(config: Config) -> Settings:
    return whole_settings(with_absolute_paths(config))


def _value_of(key: str, config: Config) -> Any:
    return _settings(config).get(key, _Absent.OPTION)


def _differing_keys(first: Settings, second: Settings) -> list[str]:
    return [
        key
        for key in first | second
        if first.get(key, _Absent.OPTION) != second.get(key, _Absent.OPTION)
    ]


def _group_of(key: str) -> str:
    return key.partition(".")[0]
