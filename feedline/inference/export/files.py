"""The files of an export. They are all written whole before any replaces an earlier one."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from feedline.errors import FeedlineError
from feedline.files.writing import replacing


def beside(model: Path, ending: str) -> Path:
    return model.with_name(model.name + ending)


def digests(files: Mapping[str, bytes]) -> dict[str, str]:
    """For the JSON file's `files`."""
    return {ending: hashlib.sha256(content).hexdigest() for ending, content in files.items()}


def json_content(about: Mapping[str, Any]) -> bytes:
    text = json.dumps(about, indent=2, ensure_ascii=False) + "\n"
    return text.encode(errors="backslashreplace")


def earlier_files(model: Path) -> list[Path]:
    """The vocabularies that an earlier export to this path wrote, and nobody has edited since."""
    try:
        listed = dict(json.loads(beside(model, ".json").read_bytes())["files"])
        paths = {ending: beside(model, ending) for ending in listed}
        found = digests({key: path.read_bytes() for key, path in paths.items() if path.is_file()})
    except (OSError, ValueError, LookupError, TypeError):
        return []
    return [paths[ending] for ending, digest in found.items() if digest == listed[ending]]


def check_may_be_written(files: Mapping[Path, bytes], replaceable: Iterable[Path]) -> None:
    for path in files.keys() - set(replaceable):
        if os.path.lexists(path) and not (path.is_file() and path.read_bytes() == files[path]):
            raise not_our_own(path)


def not_our_own(path: Path) -> FeedlineError:
    return FeedlineError(
        f"{path} exists, and is not as export wrote it. Move it, or name another output=."
    )


def write_together(files: Mapping[Path, bytes]) -> None:
    """The first takes its place first. As the model, it is the likeliest to be in use."""
    for folder in filter(Path.is_dir, files):
        raise not_our_own(folder)
    with ExitStack() as replacements:
        for path, content in reversed(list(files.items())):
            file = replacements.enter_context(replacing(path))
            file.write(content)
            file.flush()
