"""Answers questions about a dotted key, from what the schema says beside it."""

import os
import re
from dataclasses import MISSING, dataclass, fields, is_dataclass
from typing import Any, get_type_hints

from feedline.config.schema import (
    TRAITS_BY_NAME,
    Config,
    DatasetConfig,
    Trait,
    key_names,
    to_plain,
)

#: The groups that have options beside their shared keys.
GROUPS_WITH_OPTIONS = ("dataset", "model", "optimizer")


@dataclass(frozen=True)
class SharedKey:
    hint: Any
    traits: frozenset[Trait]
    neutral: Any

    @property
    def is_added(self) -> bool:
        """Whether it came after format version 1, so that an option may have had its name first."""
        return self.neutral is not MISSING


def _shared_keys(schema: Any, prefix: str = "") -> dict[str, SharedKey]:
    hints = get_type_hints(schema, include_extras=True)
    metadata = {member.name: member.metadata for member in fields(schema)}
    keys: dict[str, SharedKey] = {}
    for name in key_names(schema):
        if is_dataclass(hints[name]):
            keys |= _shared_keys(hints[name], f"{name}.")
        else:
            traits = metadata[name].get("traits", frozenset())
            neutral = metadata[name].get("neutral", MISSING)
            keys[prefix + name] = SharedKey(hints[name], traits, neutral)
    return keys


SHARED_KEYS = _shared_keys(Config)


def traits_of(key: str, config: Config | None = None) -> frozenset[Trait]:
    """With `config`, an option that is named like an added key keeps the traits of an option."""
    return _traits(key, is_option=config is not None and key in option_keys(config))


def _traits(key: str, *, is_option: bool) -> frozenset[Trait]:
    shared = SHARED_KEYS.get(key)
    if shared is None or (is_option and shared.is_added):
        return traits_by_name(key)
    return shared.traits


def traits_by_name(key: str) -> frozenset[Trait]:
    return frozenset(trait for trait, names in TRAITS_BY_NAME.items() if re.fullmatch(names, key))


def option_keys(config: Config) -> list[str]:
    return [
        f"{group}.{name}"
        for group in GROUPS_WITH_OPTIONS
        for name in getattr(config, group).options
    ]


def is_path_key(key: str, config: Config | None = None) -> bool:
    return Trait.PATH in traits_of(key, config)


def is_speed_only(key: str) -> bool:
    return Trait.SPEED_ONLY in traits_of(key)


def may_change_on_resume(key: str, config: Config | None = None) -> bool:
    return bool(traits_of(key, config) & {Trait.SPEED_ONLY, Trait.MAY_CHANGE_ON_RESUME})


def may_be_set_for_inference(key: str, config: Config | None = None) -> bool:
    return Trait.INFERENCE_MAY_SET in traits_of(key, config)


def store_settings(dataset: DatasetConfig) -> dict[str, Any]:
    """The keys that shape the store, as plain values and with absolute paths."""
    settings = {}
    for name, value in to_plain(dataset).items():
        # The format's code may do anything with an option, whatever its name.
        is_option = name in dataset.options
        traits = _traits(f"dataset.{name}", is_option=is_option)
        if Trait.NOT_IN_STORE in traits and not is_option:
            continue
        if Trait.PATH in traits and isinstance(value, str) and value:
            # Unlike `Path.absolute`, this also folds `..` away.
            value = os.path.abspath(os.path.expanduser(value))  # noqa: PTH100, PTH111
        settings[name] = value
    return settings
