"""The paths that a list gives."""

import os
from pathlib import Path

from feedline.files.local import names_a_file


class ListedPaths:
    """Completes a path as it is written: with the folder that it starts from, and an extension."""

    def __init__(self, root: Path, extension: str | None) -> None:
        self._root = root
        self._suffix = "." + extension.lstrip(".") if extension else ""

    def complete(self, written: str) -> str:
        path = written.replace("\\", "/")
        if not path.lower().endswith(self._suffix.lower()):
            path += self._suffix
        return os.path.join(self._root, path)  # noqa: PTH118 (faster, on millions of lines)

    def has_file(self, written: str) -> bool:
        return bool(written) and names_a_file(self.complete(written))
