"""Takes values as the shell hands them over, and quotes those that Hydra would misread."""

import re
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from feedline.errors import FeedlineError

PATH_KEY = re.compile(r"resume|.*[._](path|root|dir|labels|masks|partition)|model\.weights")
_TEXT_KEY = re.compile(r"dataset\.(target|delimiter|extension)|split\.(group|time)")
_NAMES_KEY = re.compile(r"dataset\.(drop|missing|numeric|categorical|columns|classes)")
_CALL = re.compile(r"[\w.]+:[\w.]+\(.*\)")
# An item of a list: commas inside quotes or round brackets do not end it.
_ITEM = re.compile(r"""(?:'[^']*'|"[^"]*"|\([^()]*\)|[^,])+""")


def quote_overrides(arguments: list[str], *, sweep: bool = False) -> list[str]:
    return [_quote(argument, sweep) for argument in arguments]


def parse(override: str) -> Override:
    return OverridesParser.create().parse_override(override)


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def _quote(argument: str, sweep: bool) -> str:
    if argument.startswith("~"):
        return argument
    left, equals, value = argument.partition("=")
    key = key_of(argument)
    if not equals or not _parses(f"{left}=0"):
        raise FeedlineError(
            f"Expected key=value, but got {argument!r}. Put a value that has blanks in quotes."
        )
    if value == "null" or "${" in value or _is_quoted(value):
        return argument
    if PATH_KEY.fullmatch(key) or _TEXT_KEY.fullmatch(key):
        is_literal = not sweep or Path(value).expanduser().exists() or "," not in value.strip(",")
        is_literal |= key == "split.group" and "(" in value
        is_literal |= key == "dataset.target" and value.startswith("[")
        if not is_literal and value.startswith(("choice(", "glob(")):
            return argument
        return f"{left}={_quoted(value) if is_literal else _quoted_items(value)}"
    if _NAMES_KEY.fullmatch(key) or key == "trainer.metrics":
        if sweep and "],[" in value:
            return argument
        inner = value[1:-1] if value.startswith("[") and value.endswith("]") else value
        return f"{left}=[{_quoted_items(inner)}]"
    if _CALL.fullmatch(value) or not _parses(argument):
        return f"{left}={_quoted_items(value) if sweep else _quoted(value)}"
    if not sweep and parse(argument).is_sweep_override():
        raise FeedlineError(
            f"{argument} gives several values. Add -m to run each, "
            f"or write a list in brackets: '{key}=[{value}]'."
        )
    return argument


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
