"""Errors that a user can mend, and phrases for their messages.

The command line prints a `FeedlineError` without a traceback.
"""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class FeedlineError(Exception):
    """A mistake in the data or the settings. The message gives the cause, place and remedy."""


class DamagedSample(FeedlineError):
    """One sample that cannot be read. `dataset.on_error` decides what becomes of the run."""


class FieldsInDoubt(Exception):
    """A stream met a value that does not fit the field types that were inferred for it."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The sentence " Did you mean ...?" with the choice nearest to `word`, or "" if none is near.

    It starts with a blank, so that it can directly follow a sentence of a message.
    """
    choices_by_casefold = {choice.casefold(): choice for choice in choices}
    matches = get_close_matches(word.casefold(), choices_by_casefold, n=1)
    if not matches:
        return ""
    return f" Did you mean {choices_by_casefold[matches[0]]}?"


def listing(items: Sequence[object], most: int = 12) -> str:
    """The first `most` items with commas between them, such as "a, b and 3 more"."""
    shown = ", ".join(str(item) for item in items[:most])
    if len(items) <= most:
        return shown
    return f"{shown} and {len(items) - most:,} more"


def counted(count: int, noun: str) -> str:
    """The count with its noun, such as "1 line" or "2,000 lines"."""
    ending = "" if count == 1 else "s"
    return f"{count:,} {noun}{ending}"
