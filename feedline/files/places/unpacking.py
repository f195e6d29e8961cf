"""Unpacks a zip or a tar file into one folder, and never beyond it."""

import logging
import lzma
import os
import posixpath
import re
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any, BinaryIO, Self

from feedline.errors import FeedlineError, counted, first_line, listing, printable
from feedline.files.places.copies import MOST_PACKING
from feedline.files.writing import NO_ROOM, size_text
from feedline.runtime.terminal import Progress

log = logging.getLogger(__name__)
#: Any archive may unpack to this much.
ALWAYS_ALLOWED_BYTES = 2**28
#: What a file or a folder takes beside its content, so that empty ones count too.
_BYTES_PER_MEMBER = 4096
_MOST_DEPTH = 100
_MOST_LINK_BYTES = 4096
_MOST_HEADER_BYTES = 2**20
_BLOCK_BYTES = 2**20
_ZIP_START = b"PK\x03\x04"
_UTF8_FLAG, _PASSWORD_FLAG = 0x800, 0x1
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, ValueError)


@dataclass(frozen=True)
class _Member:
    name: str
    size: int = 0
    #: None for a folder or a link.
    open: Callable[[], Any] | None = None
    #: What a link leads to, from the top of the archive.
    link: str | None = None


def unpack(archive: str, file: BinaryIO, size: int, folder: Path, room: float) -> int | None:
    """Gives the bytes that it took, or None if they would be more than `room`."""
    is_zip = archive.lower().endswith(".zip") or file.read(len(_ZIP_START)) == _ZIP_START
    file.seek(0)
    members = _zip_members if is_zip else _tar_members
    most_bytes = max(MOST_PACKING * size, ALWAYS_ALLOWED_BYTES)
    total, links, repeated = 0, [], []
    try:
        with Progress("Unpacking", None, unit="files") as bar:
            for member in members(archive, file):
                path = folder / _safe_name(member.name, archive)
                total += member.size + _BYTES_PER_MEMBER * (1 + _new_folders(path))
                if total > most_bytes:
                    raise FeedlineError(
                        f"{archive} unpacks to more than {MOST_PACKING} times its size, and to "
                        f"more than {size_text(ALWAYS_ALLOWED_BYTES)}. If that is as it should "
                        "be, unpack it yourself."
                    )
                if total > room:
                    return None
                path.parent.mkdir(parents=True, exist_ok=True)
                if member.link is not None:
                    links.append(member)
                elif member.open is None:
                    path.mkdir(exist_ok=True)
                else:
                    repeated += [member.name] if path.exists() else []
                    with member.open() as content:
                        _write(content, path)
                bar.advance(1)
        _copy_links(links, folder, archive)
    except NotImplementedError as error:
        raise FeedlineError(f"Cannot unpack {archive}: {error}. Unpack it yourself.") from None
    except (*_DAMAGE, OSError) as error:
        if getattr(error, "errno", None) in NO_ROOM:
            return None
        is_of_disk = getattr(error, "filename", None) is not None
        problem = "cannot be unpacked" if is_of_disk else "is damaged or cut short"
        raise FeedlineError(f"{archive} {problem}: {printable(first_line(error))}") from None
    if repeated:
        names = listing(list(map(printable, repeated)), 3)
        log.warning(f"{archive} has several files of one name, and the last counts: {names}.")
    return total


def _safe_name(name: str, archive: str) -> str:
    """An absolute name counts from the top of the archive, as tar has it."""
    names = [part for part in re.sub(r"^[A-Za-z]:", "", name).replace("\\", "/").split("/") if part]
    has_drive = os.name == "nt" and ":" in "".join(names)
    if ".." in names or has_drive:
        raise FeedlineError(
            f"{archive} holds {printable(name[:200])}, which would lie outside its folder. "
            "The archive is not read."
        )
    if len(names) > _MOST_DEPTH:
        raise FeedlineError(f"{archive} has folders nested more than {_MOST_DEPTH} levels deep.")
    return "/".join(names)


def _new_folders(path: Path) -> int:
    return next(count for count, folder in enumerate(path.parents) if folder.exists())


def _write(content: IO[bytes], path: Path) -> None:
    with path.open("wb") as file:
        while block := content.read(_BLOCK_BYTES):
            file.write(block)


def _copy_links(links: list[_Member], folder: Path, archive: str) -> None:
    """They become hard links. No symbolic one is made, so nothing can lead out of the folder."""
    left_out = []
    for member in links:
        target = posixpath.normpath(str(member.link).replace("\\", "/"))
        is_inside = not re.match(r"/|\.\.(/|$)|[A-Za-z]:", target)
        path = folder / _safe_name(member.name, archive)
        if is_inside and (folder / target).is_file() and not path.exists():
            path.hardlink_to(folder / target)
        else:
            left_out.append(printable(member.name))
    if left_out:
        log.warning(
            f"{archive} has {counted(len(left_out), 'link')} to anything but a file of its own. "
            f"Left out: {listing(left_out, 3)}."
        )


def _zip_members(archive: str, file: BinaryIO) -> Iterator[_Member]:
    with zipfile.ZipFile(file) as opened:
        for info in opened.infolist():
            if info.flag_bits & _PASSWORD_FLAG:
                raise FeedlineError(f"{archive} has a password. Unpack it yourself.")
            name = _zip_name(info)
            if name.endswith(("/", "\\")):
                yield _Member(name)
            elif stat.S_ISLNK(info.external_attr >> 16):
                with opened.open(info) as content:
                    target = os.fsdecode(content.read(_MOST_LINK_BYTES))
                yield _Member(name, link=posixpath.join(posixpath.dirname(name), target))
            else:
                # The library reads no more than the size that is stated.
                yield _Member(name, info.file_size, partial(opened.open, info))


def _zip_name(info: zipfile.ZipInfo) -> str:
    """macOS and Linux write names in UTF-8 without saying so, and Python takes those for cp437."""
    if info.flag_bits & _UTF8_FLAG:
        return info.filename
    try:
        return info.filename.encode("cp437").decode()
    except UnicodeError:
        return info.filename


class _CheckedHeader(tarfile.TarInfo):
    """The library takes a damaged or missing header for the end, and reads one of any size."""

    @classmethod
    def fromtarfile(cls, tar: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(tar)
        except tarfile.HeaderError as error:
            if isinstance(error, tarfile.EOFHeaderError):  # type: ignore[attr-defined]
                raise
            raise tarfile.ReadError(str(error)) from None

    def _proc_member(self, tar: tarfile.TarFile) -> Self:
        if not self.isreg() and self.size > _MOST_HEADER_BYTES:
            raise tarfile.ReadError(f"a header of {size_text(self.size)}")
        return super()._proc_member(tar)  # type: ignore[misc]


def _tar_members(archive: str, file: BinaryIO) -> Iterator[_Member]:
    with tarfile.open(fileobj=file, tarinfo=_CheckedHeader) as opened:
        for info in opened:
            if info.isdir():
                yield _Member(info.name)
            elif info.isreg():
                yield _Member(info.name, info.size, partial(opened.extractfile, info))
            elif info.issym():
                beside = posixpath.join(posixpath.dirname(info.name), info.linkname)
                yield _Member(info.name, link=beside)
            elif info.islnk():
                yield _Member(info.name, link=info.linkname)
        # The checksum of a packed file is at its very end, after some padding.
        opened.fileobj.read(_BLOCK_BYTES)
