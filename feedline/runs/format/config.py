"""A config as `.hydra/config.yaml` and checkpoints hold it."""

from dataclasses import fields, replace
from typing import Any

from feedline.config.compose import compose
from feedline.config.schema import Config, to_plain
from feedline.config.validation import check_config


def write_config(config: Config) -> dict[str, Any]:
    return to_plain(config)


def read_config(settings: dict[str, Any]) -> Config:
    """A saved config, with today's defaults for the keys that have been added since."""
    defaults, filled = compose([]).config, dict(settings)
    for section in fields(defaults):
        default = getattr(defaults, section.name)
        plain = to_plain(replace(default, options={}) if hasattr(default, "options") else default)
        saved = settings.get(section.name, plain)
        filled[section.name] = plain | saved if isinstance(plain, dict) else saved
    return check_config(filled)
