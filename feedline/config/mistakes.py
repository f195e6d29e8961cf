"""Words Hydra's refusals: names the mistaken override, and the nearest one that would do."""

import re

from feedline.config import groups
from feedline.config.overrides import key_of
from feedline.config.schema import flatten
from feedline.errors import listing, suggestion


def explain(error: Exception, overrides: list[str]) -> str:
    chosen = groups.default_choices()
    for group, choice in _asked_choices(overrides):
        known = list(groups.choices(group))
        is_sweep_function = choice.endswith(")")
        if choice not in [*known, "null"] and not is_sweep_function:
            hint = suggestion(choice, known)
            return f"Unknown {group} {choice}.{hint} The choices are {listing(known, 30)}."
        chosen[group] = choice
    refused = re.search(r"Could not override '(.+?)'", str(error))
    if refused and not refused[1].startswith("hydra"):
        return f"Unknown key {refused[1]}.{_where_it_belongs(refused[1], chosen)}"
    first_paragraph = str(error).strip().split("\n\n")[0]
    return "\n".join(first_paragraph.splitlines()[:4])


def _asked_choices(overrides: list[str]) -> list[tuple[str, str]]:
    """Each group and choice. A sweep has several choices for one group."""
    return [
        (key_of(override), choice)
        for override in overrides
        if key_of(override) in groups.GROUPS and not override.startswith("~")
        for choice in override.partition("=")[2].split(",")
    ]


def _where_it_belongs(key: str, chosen: dict[str, str]) -> str:
    group, _, name = key.rpartition(".")
    if group in groups.GROUPS:
        owners = [
            f"{group}={choice}"
            for choice in groups.choices(group)
            if name in groups.keys_of(group, choice)
        ]
        if owners:
            return f" It comes with {' or '.join(owners)}."
    known = _known_keys(chosen)
    if not group:
        known += [*groups.GROUPS, "trust"]
    namesakes = [other for other in known if other.rpartition(".")[2] == name]
    if namesakes:
        return f" Did you mean {namesakes[0]}?"
    if group == "dataset":
        # The path may choose any format, and with it these keys.
        names = [name for choice in groups.choices(group) for name in groups.keys_of(group, choice)]
        known += [f"dataset.{name}" for name in names]
    return suggestion(key, known) or " --help lists the keys."


def _known_keys(chosen: dict[str, str]) -> list[str]:
    settings = groups.primary_settings()
    del settings["hydra"]
    for group, choice in chosen.items():
        if group != "experiment":
            settings[group] = settings.get(group, {}) | groups.keys_of(group, choice)
    return list(flatten(settings))
