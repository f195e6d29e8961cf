"""Errors that a user can mend, and phrases for their messages.

The command line prints a `FeedlineError` without a traceback.
"""

from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher, get_close_matches

from feedline.addresses import redacted, shown

#: How alike two names must be, from 0 to 1. One wrong letter in four still counts.
_CLOSE = 0.75


class FeedlineError(Exception):
    """A mistake in the data or the settings. The message gives the cause, place and remedy."""

    def __str__(self) -> str:
        return redacted(shown(super().__str__()))


class DamagedSample(FeedlineError):
    """One sample that cannot be read. `dataset.on_error` decides what becomes of the run."""


class ChangedData(FeedlineError):
    """The data differs from that which a stored run, or another rank, has read."""


class Unreachable(FeedlineError):
    """A server does not give a file. That is never the file's damage, and so is never skipped."""

    def __init__(self, path: str, cause: str) -> None:
        super().__init__(path, cause)
        self.path, self.cause = path, cause

    def __str__(self) -> str:
        return shown(f"Cannot read {self.path}: {self.cause}.")


class Refused(Unreachable):
    """The server has answered, and will not give it."""


class FieldsInDoubt(Exception):
    """A stream met a value that does not fit the field types that were inferred for it."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The sentence " Did you mean ...?" with the choice nearest to `word`, or "" if none is near.

    It starts with a blank, so that it can directly follow a sentence of a message.
    """
    choices_by_casefold = {choice.casefold(): choice for choice in choices}
    for match in get_close_matches(word.casefold(), choices_by_casefold, n=10):
        if _is_close(word.casefold(), match):
            return f" Did you mean {choices_by_casefold[match]}?"
    return ""


def _is_close(word: str, choice: str) -> bool:
    """What both have between dots does not count, or all keys of one group would be close."""
    word_parts, choice_parts = word.split("."), choice.split(".")
    typed = ".".join(part for part in word_parts if part not in choice_parts)
    meant = ".".join(part for part in choice_parts if part not in word_parts)
    # Only a group or an extension is missing or too many, or only the letters' order differs.
    if not typed or not meant or sorted(typed) == sorted(meant):
        return True
    return SequenceMatcher(None, typed, meant).ratio() >= _CLOSE


def listing(items: Sequence[object], most: int = 12) -> str:
    """The first `most` items with commas between them, such as "a, b and 3 more"."""
    shown = ", ".join(str(item) for item in items[:most])
    if len(items) <= most:
        return shown
    return f"{shown} and {len(items) - most:,} more"


def printable(text: str) -> str:
    """With escapes for control codes, by which someone else's text could hide or forge a line."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def first_line(error: BaseException) -> str:
    """Of a library's error, whose further lines are mostly advice for its own developers."""
    return (str(error).strip() or type(error).__name__).splitlines()[0]


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """The count with its noun, such as "1 line" or "2,000 lines"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
