"""Two ways to tell that files have changed: a quick one, and one that survives copying."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, tee

import numpy as np
from zlib_ng.zlib_ng import crc32

from feedline.files.system import (
    AnyPath,
    look_ahead,
    open_binary,
    read_ahead,
    stamp,
    working_folder,
)

# Data up to this size is hashed whole. Of more, this much is hashed, at even distances.
_MOST_BYTES = 2**29
_MOST_BYTES_IN_A_TRIAL = 2**23
_FILES_IN_A_TRIAL = 256
_PIECE_BYTES = 2**18


@dataclass(frozen=True)
class FilesStamp:
    #: Any edit to a file, and any change of a file's name, changes it.
    digest: str
    total_bytes: int


def stamp_files(files: Iterable[AnyPath]) -> FilesStamp:
    """The same files have the same stamp, whether their paths are relative or absolute."""
    digest = hashlib.sha256()
    total_bytes = 0
    here = os.fsencode(working_folder())
    for file in look_ahead(files):
        file_stamp = stamp(file)
        absolute = os.path.normpath(os.path.join(here, os.fsencode(file)))  # noqa: PTH118 (faster)
        digest.update(b"%b %d %d %d %d\n" % (absolute, *file_stamp))
        total_bytes += file_stamp.size
    return FilesStamp(digest.hexdigest(), total_bytes)


def content_digest(files: Callable[[], Iterable[AnyPath]], *, is_trial: bool) -> str:
    """Of every file's size, and of the content. It holds no path and no time.

    Checkpoints keep this digest, so the way in which it is computed must not change.
    """
    file_step = 1
    if is_trial:
        file_step = max(sum(1 for _ in files()) // _FILES_IN_A_TRIAL, 1)

    def chosen_files() -> Iterable[AnyPath]:
        return islice(files(), 0, None, file_step)

    sizes = np.fromiter((stamp(file).size for file in look_ahead(chosen_files())), np.int64)
    most_bytes = _MOST_BYTES_IN_A_TRIAL if is_trial else _MOST_BYTES
    piece_step = int(sizes.sum()) // most_bytes + 1
    crc = crc32(sizes.data)
    # A second cursor runs ahead of the reading, so that remote files are fetched side by side.
    pieces, pieces_ahead = tee(_chosen_pieces(chosen_files(), sizes, piece_step))
    fetched_paths = read_ahead(path for path, _, _ in pieces_ahead)
    for (_, size, starts), path in zip(pieces, fetched_paths, strict=True):
        with suppress(OSError), open_binary(path, buffered=False) as file:
            for start in starts:
                file.seek(start)
                crc = crc32(file.read(min(_PIECE_BYTES, size - start)), crc)
    return f"{crc:08x}"


def _chosen_pieces(
    files: Iterable[AnyPath], sizes: np.ndarray, step: int
) -> Iterator[tuple[AnyPath, int, range]]:
    """The files that have any, each with its size and the starts of those pieces."""
    pieces_before = 0
    for path, size in zip(files, map(int, sizes), strict=True):
        starts = range(0, size, _PIECE_BYTES)
        # The even distances run on from one file into the next.
        if chosen_starts := starts[-pieces_before % step :: step]:
            yield path, size, chosen_starts
        pieces_before += len(starts)
