"""Brace patterns, as in `shards-{000..123}.tar` and `{a,b}.csv`. They need no listing."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

from braceexpand import braceexpand

from feedline.errors import FeedlineError

MOST_NAMES = 1_000_000
_MOST_BRACES = 32
_INNERMOST = re.compile(r"\{([^{}]*)\}")
_RANGE = re.compile(r"(-?\d+)\.\.(-?\d+)(?:\.\.-?(\d+))?")
_LETTER_RANGE = re.compile(r"[A-Za-z]\.\.[A-Za-z](\.\.-?\d+)?")
_COUNT = re.compile(r"\0(\d+)\0")
_MOST_DIGITS = 18


def expand_braces(pattern: Path) -> Iterator[Path] | None:
    """The paths that it names, in order. None if it is no pattern, and so names only itself."""
    text = str(pattern)
    if not 0 < text.count("{") <= _MOST_BRACES or "\0" in text:
        return None
    count = _count(text)
    if count is None:
        return None
    if count > MOST_NAMES:
        raise FeedlineError(f"{text[:200]} names more than {MOST_NAMES:,} files. Check its range.")
    # A backslash is no escape, since it separates folders on Windows.
    names = dict.fromkeys(braceexpand(text, escape=False))
    return None if text in names else map(Path, names)


def _count(text: str) -> int | None:
    """At most how many names it gives, since the library would make them all to tell.

    From the inside out, each pair of braces is replaced by its count between two null characters.
    """
    while _INNERMOST.search(text):
        text = _INNERMOST.sub(lambda braces: f"\0{_choices(braces[1])}\0", text)
    return None if "{" in text or "}" in text else _combinations(text)


def _choices(inside: str) -> int:
    if numbers := _RANGE.fullmatch(inside):
        if max(len(number or "") for number in numbers.groups()) > _MOST_DIGITS:
            return MOST_NAMES + 1
        return abs(int(numbers[2]) - int(numbers[1])) // (int(numbers[3] or 1) or 1) + 1
    if _LETTER_RANGE.fullmatch(inside):
        return abs(ord(inside[3]) - ord(inside[0])) + 1
    return sum(map(_combinations, inside.split(",")))


def _combinations(text: str) -> int:
    return math.prod(map(int, _COUNT.findall(text)))
