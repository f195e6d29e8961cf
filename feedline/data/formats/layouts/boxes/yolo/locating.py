"""Finds what a path means that was written for another folder, or on another machine."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath

from feedline.files.names.parts import part_in

#: A part is named this near the end of a path, as in train/images/a.jpg.
_NEAR_THE_END = 3


def locate(text: str, bases: Sequence[Path], fits: Callable[[Path], bool]) -> Path | None:
    """The first reading that `fits`. A relative path starts from one of `bases`."""
    for path in _readings(PurePosixPath(text.replace("\\", "/")), bases):
        try:
            if fits(path):
                return path
        except (OSError, ValueError):
            continue  # It is too long, or has characters that no path has here.
    return None


def _readings(written: PurePosixPath, bases: Sequence[Path]) -> Iterator[Path]:
    names = [name for name in written.parts if name not in (written.root, "..")]
    if Path(written).is_absolute():
        yield Path(written)
    else:
        for base in bases:
            # Roboflow writes ../train/images for a folder that lies beside the file.
            if names:
                yield base.joinpath(*names)
            yield Path(os.path.normpath(base / written))
    for start in range(_last_start(names) + 1):
        yield from (base.joinpath(*names[start:]) for base in bases if names)


def _last_start(names: list[str]) -> int:
    """A part's name is never cut off, or a missing test/images would be taken for images."""
    near_the_end = range(len(names))[-_NEAR_THE_END:]
    return max((at for at in near_the_end if part_in(names[at])), default=len(names) - 1)
