"""Takes values as the shell hands them over, and quotes those that Hydra would misread."""

import re
from collections.abc import Iterable
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from feedline.config.schema import Trait, flatten
from feedline.config.traits import GROUPS_WITH_OPTIONS, SHARED_KEYS, traits_by_name, traits_of
from feedline.errors import FeedlineError

_CALL = re.compile(r"[\w.]+:[\w.]+\(.*\)")
# An item of a list: commas inside quotes or round brackets do not end it.
_ITEM = re.compile(r"""(?:'[^']*'|"[^"]*"|\([^()]*\)|[^,])+""")


def quote_overrides(arguments: list[str], *, sweep: bool = False) -> list[str]:
    return [_quote(argument, sweep) for argument in arguments]


def parse(override: str) -> Override:
    return OverridesParser.create().parse_override(override)


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def overridden_keys(overrides: Iterable[str]) -> set[str]:
    """The keys and groups that these overrides set. `split={val:0.1}` sets `split.val`."""
    keys: set[str] = set()
    for override in overrides:
        value = parse(override).value() if "={" in override else None
        keys |= flatten({key_of(override): value}).keys()
    return keys


def split_names(text: str) -> list[str]:
    """The names in `a,b` or `[a,b]`."""
    names = parse(f"key={_quoted_list(text)}").value()
    assert isinstance(names, list)
    return names


def _quote(argument: str, sweep: bool) -> str:
    if argument.startswith("~"):
        return argument
    left, equals, value = argument.partition("=")
    if not equals or not _parses(f"{left}=0"):
        raise FeedlineError(
            f"Expected key=value, but got {argument!r}. Put a value that has blanks in quotes."
        )
    if value == "null" or "${" in value or _is_quoted(value):
        return argument
    key = key_of(argument)
    traits = _quoting_traits(key)
    if traits & {Trait.PATH, Trait.TEXT}:
        return f"{left}={_quote_text(key, value, sweep)}"
    if Trait.NAMES in traits:
        is_sweep_of_lists = sweep and "],[" in value
        return argument if is_sweep_of_lists else f"{left}={_quoted_list(value)}"
    if _CALL.fullmatch(value) or not _parses(argument):
        return f"{left}={_quoted_items(value) if sweep else _quoted(value)}"
    if sweep or not parse(argument).is_sweep_override():
        return argument
    if traits_of(key) & {Trait.PATH, Trait.TEXT, Trait.NAMES}:
        # Only an added key gets this far with those traits, and its commas are part of its value.
        return f"{left}={_quoted(value)}"
    raise FeedlineError(
        f"{argument} gives several values. Add -m to run each, "
        f"or write a list in brackets: '{key}=[{value}]'."
    )


def _quoting_traits(key: str) -> frozenset[Trait]:
    """An added key may turn out to be a plug-in's option, so it is quoted as an option is.

    If it is the engine's after all, `validation.py` reads its value as text or as names.
    """
    shared = SHARED_KEYS.get(key)
    if shared and shared.is_added and key.partition(".")[0] in GROUPS_WITH_OPTIONS:
        return traits_by_name(key)
    return traits_of(key)


def _quote_text(key: str, value: str, sweep: bool) -> str:
    if not sweep or _is_one_value(key, value):
        return _quoted(value)
    if value.startswith(("choice(", "glob(")):
        return value
    return _quoted_items(value)


def _is_one_value(key: str, value: str) -> bool:
    """In a sweep, commas separate the jobs' values, unless they are plainly part of one."""
    is_pattern = key == "split.group" and "(" in value
    is_list_of_targets = key == "dataset.target" and value.startswith("[")
    has_inner_comma = "," in value.strip(",")
    is_path = Path(value).expanduser().exists()
    return is_pattern or is_list_of_targets or is_path or not has_inner_comma


def _parses(override: str) -> bool:
    try:
        parse(override)
    except HydraException:
        return False
    return True


def _is_quoted(value: str) -> bool:
    return value[:1] in ("'", '"') and _parses(f"key={value}")


def _quoted(text: str) -> str:
    return text if _is_quoted(text) else QuotedString(text, Quote.single).with_quotes()


def _quoted_items(value: str) -> str:
    return ",".join(_quoted(item.strip()) for item in _ITEM.findall(value))


def _quoted_list(value: str) -> str:
    if value.startswith("[") and value.endswith("]"):
        value = value[1:-1]
    return f"[{_quoted_items(value)}]"
