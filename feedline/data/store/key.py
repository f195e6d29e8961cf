"""Names a store by all that its content depends on."""

import hashlib
import sys
from collections.abc import Iterable
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import NamedTuple

from feedline.cache import entry_name
from feedline.plugins.search import PACKAGE, source_digest

#: The packages of feedline whose code decides what is stored of a file.
_PARSING_PACKAGES = ("data", "files")
_PARSING_LIBRARIES = (
    "msgpack",
    "numpy",
    "opencv-python-headless",
    "pandas",
    "pillow",
    "pyarrow",
    "python-calamine",
    "simplejpeg",
)


class StoreKey(NamedTuple):
    """In plain values. A new store takes the place of those with the same settings."""

    settings: object
    #: Of the files, and of the code that reads them.
    version: object

    @property
    def name(self) -> str:
        return entry_name(self.settings, self.version)


def data_version(files_digest: str, codecs: Iterable[type]) -> list[object]:
    codec_digests = [source_digest(sys.modules[codec.__module__]) for codec in codecs]
    return [files_digest, parser_version(), codec_digests]


@cache
def parser_version() -> str:
    """It follows from the code itself, so that no one has to remember to raise a number."""
    digest = hashlib.sha256()
    for package in _PARSING_PACKAGES:
        for file in sorted(Path(PACKAGE, package).rglob("*.py")):
            digest.update(file.read_bytes())
    digest.update(" ".join(map(_library_version, _PARSING_LIBRARIES)).encode())
    return digest.hexdigest()


def _library_version(name: str) -> str:
    try:
        return version(name)
    except PackageNotFoundError:
        return ""  # OpenCV and Pillow are also distributed under other names.
