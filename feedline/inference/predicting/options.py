"""The keys of `predict` that are no settings of a run, such as `tta=true`."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from feedline.addresses import as_path
from feedline.config.overrides import as_overrides, as_typed, split_names
from feedline.errors import FeedlineError


@dataclass(frozen=True)
class PredictOptions:
    interval: float | None = None
    tta: bool = False
    keep: Sequence[str] = ()
    top: int | None = None
    #: A sample submission: its path, or a DataFrame.
    like: Any = None
    fill: Sequence[str] = ()
    draw: Path | None = None


OPTION_KEYS = [option.name for option in fields(PredictOptions)]


def split_options(
    overrides: Any, keys: Sequence[str] = OPTION_KEYS, **keywords: Any
) -> tuple[list[str], PredictOptions]:
    """The other overrides, and the options among `keys`. A keyword wins, unless it is None."""
    values: dict[str, Any] = {}
    if not isinstance(keywords.get("like"), str | os.PathLike | None):
        values["like"] = keywords.pop("like")
    given = {key: value for key, value in keywords.items() if value is not None}
    others, texts = [], {}
    for override in [*as_overrides(overrides), *as_overrides(given)]:
        key, _, text = override.partition("=")
        if key in keys:
            texts[key] = text
        else:
            others.append(override)
    for key, text in texts.items():
        if text not in ("null", "none"):
            values.setdefault(key, _PARSERS[key](key, text))
    options = PredictOptions(**values)
    if options.like is None and options.fill:
        raise FeedlineError("fill= says what the columns of like= get. Give like= too.")
    if options.like is not None and options.keep:
        raise FeedlineError("With like=, the sample decides the columns. Leave keep= out.")
    return others, options


def _share(key: str, text: str) -> float:
    try:
        share = float(text)
    except ValueError:
        share = math.nan
    if not 0 < share < 1:
        raise _invalid(key, text, "a share between 0 and 1, such as 0.9")
    return share


def _flag(key: str, text: str) -> bool:
    if text.casefold() not in ("true", "false"):
        raise _invalid(key, text, "true or false")
    return text.casefold() == "true"


def _count(key: str, text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise _invalid(key, text, "a whole number from 1, such as 5")
    return int(text)


def _names(key: str, text: str) -> list[str]:
    return split_names(text)


def _path(key: str, text: str) -> Path:
    if text.casefold() in ("", "true", "false"):
        raise _invalid(key, text, "a path")
    return as_path(as_typed(f"{key}={text}").partition("=")[2])


def _invalid(key: str, text: str, expected: str) -> FeedlineError:
    return FeedlineError(f"{key}={text} is not valid: expected {expected}.")


_PARSERS = {
    "interval": _share,
    "tta": _flag,
    "keep": _names,
    "top": _count,
    "like": _path,
    "fill": _names,
    "draw": _path,
}
