"""The members of a tar file, front to back. `tarfile` takes many times as long for each.

A member is a header of 512 bytes and its content, padded to a multiple of that. A name or a size
that does not fit the header comes in a member of its own before it. Zeros mark the end.
"""

import io
import re
from collections.abc import Callable, Generator, Iterator
from pathlib import Path

from zlib_ng.zlib_ng import adler32

from feedline.errors import DamagedSample, FeedlineError
from feedline.files.reading import check_unpacked_size, open_file
from feedline.runtime.activity import announce

#: A name, and the content. A link and a sparse file have None.
Member = tuple[str, bytes | None]
_BLOCK = 512
_READ_BYTES = 2**20
_ZEROS = bytes(_BLOCK)
_NAME, _SIZE, _CHECKSUM = slice(0, 100), slice(124, 136), slice(148, 156)
_TYPE, _MAGIC, _PREFIX = 156, slice(257, 263), slice(345, 500)
_FILE_TYPES, _LINK_TYPES, _TYPES_WITHOUT_CONTENT = b"0\x007", b"12", b"123456"
_PAX, _GNU_LONG_NAME, _GNU_SPARSE = b"xLS"
_PAX_KEYS_THAT_MATTER = re.compile(rb" (?:path=|size=|GNU\.sparse\.)")
_ADLER_MODULUS = 65521
#: tar pads its end to 10 kB. Far more is room that a download reserved and never filled.
_MOST_ZEROS = 2**20 + 2 * _BLOCK
_OTHER_PACKING = re.compile(rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|\x04\x22\x4d\x18")


class BrokenShard(DamagedSample):
    """No member can be found from here on."""


def read_members(path: Path, max_bytes: int) -> Generator[Member]:
    """The files and links. `max_bytes` is `dataset.max_record_bytes`."""
    announce(str(path))
    with open_file(path) as file:
        try:
            yield from _members(io.BufferedReader(file, _READ_BYTES).read, path, max_bytes)  # type: ignore[type-var]
        except EOFError:
            raise BrokenShard("is cut short") from None


def _members(read: Callable[[int], bytes], path: Path, max_bytes: int) -> Iterator[Member]:
    offset = zeros = 0
    next_check = max_bytes
    # What the members before this one have said about it, under the keys of pax.
    extended: dict[bytes, bytes] = {}
    while len(header := read(_BLOCK)) == _BLOCK:
        offset += _BLOCK
        if header == _ZEROS:
            # Reading goes on, since `cat` may have joined another tar file to this one.
            zeros += _BLOCK
            if zeros > _MOST_ZEROS:
                raise BrokenShard(f"has only zeros from byte {offset - zeros:,} on")
            continue
        zeros = 0
        try:
            size, member_type = _checked_size(header), header[_TYPE]
            if extended and extended.get(b"size", b"").isdigit():
                size = int(extended[b"size"])
        except ValueError:
            raise _bad_header(path, header, offset - _BLOCK) from None
        if member_type in _TYPES_WITHOUT_CONTENT:
            size = 0
        if size > max_bytes:
            raise FeedlineError(
                f"{path}: {_name(header, extended)} has {size:,} bytes, over "
                f"dataset.max_record_bytes={max_bytes}."
            )
        content = read(size)
        offset += size + len(read(-size % _BLOCK))
        if len(content) < size:
            raise EOFError
        if offset > next_check:
            check_unpacked_size(path, offset, max_bytes)
            next_check = offset + max_bytes
        if member_type == _PAX:
            # Most of them hold only a time.
            if _PAX_KEYS_THAT_MATTER.search(content):
                extended = _pax_records(content, offset)
        elif member_type == _GNU_LONG_NAME:
            extended[b"path"] = content.rstrip(b"\0")
        elif member_type in _FILE_TYPES and not extended:
            yield _name(header, extended), content
        elif member_type not in b"gK":  # These two say nothing that is needed.
            is_sparse = member_type == _GNU_SPARSE or b"GNU.sparse.name" in extended
            if is_sparse or member_type in _LINK_TYPES:
                yield _name(header, extended), None
            elif member_type in _FILE_TYPES:
                yield _name(header, extended), content
            extended = {}
    if header and not offset and b"\0" not in header:
        raise _bad_header(path, header, 0)
    if not zeros:
        raise EOFError


def _checked_size(header: bytes) -> int:
    """Raises `ValueError` for a header that fails its checksum."""
    stated = header[_CHECKSUM]
    # The low half of an Adler-32 is one more than the sum of the bytes, and is quick to get. In
    # the checksum, its own field counts as blanks.
    total = (adler32(header) & 0xFFFF) - adler32(stated) % 0x10000 + 8 * ord(" ")
    if (total - int(stated.strip(b" \0"), 8)) % _ADLER_MODULUS:
        raise ValueError
    digits = header[_SIZE]
    if digits[0] == 0x80:  # GNU tar writes a size of 8 GB or more in binary.
        return int.from_bytes(digits[1:])
    size = int(digits.strip(b" \0") or b"0", 8)
    if size < 0:
        raise ValueError
    return size


def _name(header: bytes, extended: dict[bytes, bytes]) -> str:
    name = header[_NAME].partition(b"\0")[0]
    if header[_PREFIX.start] and header[_MAGIC] == b"ustar\0":
        name = header[_PREFIX].partition(b"\0")[0] + b"/" + name
    if extended:
        name = extended.get(b"GNU.sparse.name") or extended.get(b"path", name)
    return name.decode("utf-8", "backslashreplace")


def _pax_records(content: bytes, offset: int) -> dict[bytes, bytes]:
    """Each is `LENGTH key=value` and a line end, where the length counts all of that."""
    records, start = {}, 0
    while start < len(content):
        digits = content[start : start + 12].partition(b" ")[0]
        if not digits.isdigit() or int(digits) <= len(digits):
            raise BrokenShard(f"has a damaged pax header before byte {offset:,}")
        end = start + int(digits)
        key, _, value = content[start + len(digits) + 1 : end - 1].partition(b"=")
        records[key], start = value, end
    return records


def _bad_header(path: Path, header: bytes, offset: int) -> FeedlineError:
    if offset:
        return BrokenShard(f"has a damaged header at byte {offset:,}")
    if _OTHER_PACKING.match(header):
        return FeedlineError(f"{path} is packed other than by gzip. Unpack it to a .tar file.")
    if header.startswith(b"version https://git-lfs"):
        return FeedlineError(f"{path} is a Git LFS pointer. Fetch its content: git lfs pull")
    return FeedlineError(f"{path} is no tar file, plain or gzip, or its first header is damaged.")
