"""From a path as the user has typed it to the place that it means."""

import unicodedata
from pathlib import Path

from feedline.addresses import ARCHIVE_MARK, ARCHIVE_SUFFIXES, as_path, shown
from feedline.files import system
from feedline.files.names.clutter import is_clutter


def located(text: str) -> Path:
    """A path as the user has typed it. It may be a URL, and may lead through archives."""
    path = Path(as_stored(str(system.named_path(text))))
    if not any(map(is_archive_name, path.parts[:-1])):
        return path
    reached = Path(path.anchor)
    for name in path.parts[bool(path.anchor) :]:
        if is_archive(reached):
            top, content = Path(f"{reached}{ARCHIVE_MARK}"), content_of(reached)
            # The one folder that an archive wraps all else in may be named, or left out.
            is_at_top = system.exists(top / name) or not system.is_folder(content)
            reached = top if is_at_top else content
        reached /= name
    return Path(as_stored(str(reached)))


def is_archive_name(name: str) -> bool:
    return name.lower().endswith(ARCHIVE_SUFFIXES)


def is_archive(path: Path) -> bool:
    return is_archive_name(system.file_name(path)) and system.is_file(path)


def content_of(archive: Path) -> Path:
    """The folder that it holds or, if that has nothing but one folder or file, that one."""
    top = Path(f"{archive}{ARCHIVE_MARK}")
    inside = [entry for entry in system.scan_folder(top) if not is_clutter(entry.name)]
    return Path(inside[0].path) if len(inside) == 1 else top


def unpacked(path: Path) -> Path:
    """What an archive holds, in place of the archive. Any other path stays as it is."""
    return content_of(path) if is_archive(path) else path


def plain_place(path: str | Path) -> Path:
    """To compare paths by, however they are spelled. It asks no server, and unpacks nothing."""
    return Path(shown(str(system.real_path(as_path(str(path))))))


def is_same_place(path: str | Path, named: str) -> bool:
    """An archive also stands for the one folder or file in it."""
    place, named_place = plain_place(path), plain_place(named)
    return place == named_place or (is_archive_name(named) and place.parent == named_place)


def as_stored(path: str) -> str:
    """The path with each name in the Unicode form that it has on disk, if it is there at all.

    macOS stores an accent as a character of its own, where most other programs write one letter.
    """
    if path.isascii() or system.exists(path):
        return path
    stored = Path()
    for name in Path(path).parts:
        forms = (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))
        existing = [form for form in forms if system.exists(stored / form)]
        if not existing:
            return path
        stored /= existing[0]
    return str(stored)
