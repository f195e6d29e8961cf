"""The key=value arguments of the smaller commands."""

from collections.abc import Sequence
from pathlib import Path

from feedline.errors import FeedlineError, suggestion


def take(
    arguments: list[str], required: Sequence[str], optional: Sequence[str] = ()
) -> tuple[dict[str, str], list[str]]:
    """The command's own values, and the other arguments."""
    own, rest = {}, []
    for argument in arguments:
        key, equals, value = argument.partition("=")
        if equals and key in (*required, *optional):
            own[key] = value
        else:
            rest.append(argument)
    for key in required:
        if not own.get(key):
            typed = suggestion(key, [argument.partition("=")[0] for argument in rest])
            hint = typed.replace("Did you mean", "There is only").replace("?", ".")
            raise FeedlineError(f"{key}= is missing.{hint} --help shows what this command takes.")
    return own, rest


def refuse(rest: list[str]) -> None:
    if rest:
        raise FeedlineError(f"Unknown argument {rest[0]}. --help shows what this command takes.")


def output_path(text: str) -> Path:
    path = Path(text).expanduser()
    if path.is_dir():
        raise FeedlineError(f"output={text} is a folder. Name a file.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FeedlineError(f"Cannot make {path.parent}: {error.strerror}.") from None
    return path
