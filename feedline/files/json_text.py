"""Parsing JSON from a user's file or a run folder, with a limit on its nesting."""

import json
import re
from typing import Any

import numpy as np

from feedline.errors import FeedlineError

#: Far below the depth at which Python's parser, or code that walks its result, runs out of stack.
MOST_NESTING = 100
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))


def parse_json(text: str, place: object, **options: Any) -> Any:
    """`place` names the file, or its line, in a message. `options` are those of `json.loads`."""
    if _is_too_deep(text):
        raise FeedlineError(f"{place} is nested more than {MOST_NESTING} levels deep.")
    try:
        return json.loads(text, **options)
    except ValueError as error:
        raise FeedlineError(f"{place} is not valid JSON: {error}.") from None


def _is_too_deep(text: str) -> bool:
    if text.count("[") + text.count("{") <= MOST_NESTING:
        return False
    structure = _STRING.sub(b"", text.encode(errors="replace")).translate(None, _NOT_BRACKETS)
    brackets = np.frombuffer(structure, np.uint8)
    depth = 0
    for piece in np.array_split(brackets, len(brackets) // 2**20 + 1):
        steps = np.where((piece == ord("[")) | (piece == ord("{")), 1, -1)
        if depth + steps.cumsum().max(initial=0) > MOST_NESTING:
            return True
        depth += int(steps.sum())
    return False
