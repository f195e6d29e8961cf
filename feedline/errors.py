"""Errors that a user can mend. The command line prints them without a traceback."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class FeedlineError(Exception):
    """A mistake in the data or the settings. The message gives the cause, place and remedy."""


class DamagedSample(FeedlineError):
    """One sample that cannot be read. `dataset.on_error` decides what becomes of the run."""


class FieldsInDoubt(Exception):
    """A stream met a value that its fields do not allow for."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that names the choice nearest to `word`, after a blank; empty if none is near."""
    by_folded = {choice.casefold(): choice for choice in choices}
    nearest = get_close_matches(word.casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[nearest[0]]}?" if nearest else ""


def listing(items: Sequence[object], most: int = 12) -> str:
    shown = ", ".join(map(str, items[:most]))
    return f"{shown} and {len(items) - most:,} more" if len(items) > most else shown


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
