"""The key=value arguments of the smaller commands."""

from collections.abc import Sequence
from pathlib import Path

from feedline.config.overrides import refuse_url, split_names
from feedline.errors import FeedlineError, suggestion
from feedline.files.mentions import exists


def parse_options(
    arguments: list[str], required: Sequence[str], optional: Sequence[str] = ()
) -> tuple[dict[str, str], list[str]]:
    """The values of the required and optional keys, and all the other arguments."""
    values = {}
    other_arguments = []
    for argument in arguments:
        key, equals_sign, value = argument.partition("=")
        if key in ("run", "output", "draw"):
            refuse_url(key, value)
        if equals_sign and key in (*required, *optional):
            values[key] = value
        else:
            other_arguments.append(argument)
    for key in required:
        if not values.get(key):
            hint = _misspelling_hint(key, other_arguments)
            raise FeedlineError(f"{key}= is missing.{hint} --help shows what this command takes.")
    return values, other_arguments


def run_paths(text: str) -> list[str]:
    """The paths in `run=a` or `run=[a,b]`. A sweep's folders have commas in their own names."""
    is_list = text.startswith("[") and text.endswith("]")
    if exists(text) or not (is_list or "," in text):
        return [text]
    items = split_names(text)
    paths = []
    while items:
        # The longest run of items that names something on disk is one path.
        lengths = range(len(items), 0, -1)
        length = next((length for length in lengths if exists(",".join(items[:length]))), None)
        if length is None and not is_list:
            return [text]
        length = length or 1
        paths.append(",".join(items[:length]))
        items = items[length:]
    return paths


def refuse_unknown(rest: list[str]) -> None:
    """Raise an error if any arguments are left over."""
    if rest:
        raise FeedlineError(f"Unknown argument {rest[0]}. --help shows what this command takes.")


def output_path(text: str) -> Path:
    """The file that `output=` names. Its folder is created if need be."""
    path = Path(text).expanduser()
    if path.is_dir():
        raise FeedlineError(f"output={text} is a folder. Name a file.")
    # A finished file is renamed into place, which would destroy a device such as /dev/null.
    if path.exists() and not path.is_file():
        raise FeedlineError(f"output={text} is a device or a pipe. Name a file.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FeedlineError(f"Cannot make {path.parent}: {error.strerror}.") from None
    return path


def _misspelling_hint(missing_key: str, arguments: list[str]) -> str:
    """A sentence that names the typed key nearest to the missing one; empty if none is near."""
    typed_keys = [argument.partition("=")[0] for argument in arguments]
    # The nearest key is the user's mistake, so it is stated instead of being suggested.
    question = suggestion(missing_key, typed_keys)
    return question.replace("Did you mean", "There is only").replace("?", ".")
