"""Whether a text on the command line is the name of a file or of a column, without a format."""

from contextlib import suppress
from itertools import islice
from pathlib import Path

from feedline.errors import FeedlineError
from feedline.files import system
from feedline.files.listing import walk
from feedline.files.reading import open_file, read_file

# Formats keep their columns' names at a file's start or, as Parquet does, at its end.
_BYTES_AT_EACH_END = 2**22
_FILES_LOOKED_AT = 8


def exists(text: str) -> bool:
    """Any text may be asked about, also one that is too long to be a path."""
    with suppress(OSError, RuntimeError, ValueError):
        return system.exists(Path(text).expanduser())
    return False


def names_data(text: str) -> bool:
    """Whether it is a path that exists, or a glob that matches."""
    return bool(_matches(text))


def is_mentioned_in(text: str, path: str) -> bool:
    """Whether one of the first files at `path` has this text where names of columns would be."""
    spellings = [
        text.encode(encoding, "replace") for encoding in ("utf-8", "utf-16-le", "utf-16-be")
    ]
    files = (
        Path(file)
        for match in _matches(path)
        for file in (walk(match) if system.is_folder(match) else [match])
    )
    with suppress(FeedlineError):
        for file in filter(system.is_file, islice(files, _FILES_LOOKED_AT)):
            with open_file(file) as opened:
                start = opened.read(_BYTES_AT_EACH_END)
            end = read_file(file, max(system.file_size(file) - _BYTES_AT_EACH_END, 0))
            if any(spelling in start or spelling in end for spelling in spellings):
                return True
    return False


def _matches(text: str) -> list[Path]:
    with suppress(RuntimeError, ValueError):  # It names an unknown user, or has a null character.
        path = Path(text).expanduser()
        if text:
            return [path] if exists(text) else system.expand_glob(path)
    return []
