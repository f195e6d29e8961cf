"""The content of a remote file: whole, in pieces from any byte on, or as a file to read."""

import asyncio
import io
from collections import deque
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any, BinaryIO, NamedTuple

from feedline.addresses import Request
from feedline.files.places.remote.client import EXACT, Client, Hiccup, Info, Refusal
from feedline.files.places.remote.connection import ask, wait_for

_FIRST_PIECE_BYTES = 2**16
LARGEST_PIECE_BYTES = 2**22
_WRONG_SIZE = "another number of bytes arrived than was listed, as when a file changes during a run"


class RemoteFile(NamedTuple):
    path: str
    info: Info

    @property
    def host(self) -> str:
        return "/".join(self.path.split("/", 3)[:3])

    @property
    def size(self) -> int:
        return self.info.size or 0


async def read(file: RemoteFile, span: range | None = None) -> bytes:
    """Those bytes, or all."""
    size = len(span) if span else file.size

    async def checked(client: Client, request: Request) -> bytes:
        content, version = await client.read(request, span)
        versions = {version or "", file.info.version or ""}
        if len(versions) > 1 and all(one.startswith(EXACT) for one in versions):
            raise Refusal("it has changed since this run listed it. Run again")
        if len(content) != size:
            raise Hiccup(_WRONG_SIZE)
        return content

    return await ask(file.path, checked) if size else b""


def pieces(file: RemoteFile, start: int, first_size: int, at_once: int) -> AsyncGenerator[bytes]:
    """From `start` to the end. They grow, so that a peek is cheap and a whole pass is quick."""
    if file.info.has_ranges and file.info.size is not None:
        return _ranges(file, start, min(first_size, LARGEST_PIECE_BYTES), at_once)
    return _stream(file, start)


async def _ranges(file: RemoteFile, start: int, size: int, at_once: int) -> AsyncGenerator[bytes]:
    under_way: deque[asyncio.Future[bytes]] = deque()
    try:
        while start < file.size or under_way:
            wanted = at_once if size == LARGEST_PIECE_BYTES else 1
            while start < file.size and len(under_way) < wanted:
                span = range(start, min(start + size, file.size))
                under_way.append(asyncio.ensure_future(read(file, span)))
                start = span.stop
            size = min(2 * size, LARGEST_PIECE_BYTES)
            yield await under_way.popleft()
    finally:
        for piece in under_way:
            piece.cancel()
        await asyncio.gather(*under_way, return_exceptions=True)


async def _stream(file: RemoteFile, start: int) -> AsyncGenerator[bytes]:
    """After a dropped connection it must begin again, and passes over what it has given."""
    stream: AsyncGenerator[bytes] | None = None
    received = 0

    async def next_piece(client: Client, request: Request) -> bytes:
        nonlocal stream, received
        if stream is None:
            stream, received = client.stream(request), 0
        try:
            async for piece in stream:
                received += len(piece)
                if received > start:
                    return piece[start - received :]
            if file.info.size not in (None, received):
                raise Hiccup(_WRONG_SIZE)
        except Hiccup:
            stream = None
            raise
        return b""

    try:
        while piece := await ask(file.path, next_piece):
            start += len(piece)
            yield piece
    finally:
        if stream is not None:
            await stream.aclose()


async def write_to(target: BinaryIO, file: RemoteFile, at_once: int) -> None:
    async with aclosing(pieces(file, 0, LARGEST_PIECE_BYTES, at_once)) as content:
        async for piece in content:
            target.write(piece)


class RemoteReader(io.RawIOBase):
    """Reads through the network until `copy_instead` gives a local copy, and from that then."""

    _PIECES_AT_ONCE = 3

    def __init__(
        self, file: RemoteFile, head: bytes, copy_instead: Callable[[int, bool], str | None]
    ) -> None:
        """`head` is as much of the file's start as is at hand.

        `copy_instead` is told how many bytes have been wanted so far, and whether the next are a
        jump away.
        """
        self._file, self._copy_instead = file, copy_instead
        self._position = 0
        self._copy: BinaryIO | None = None
        self._pieces: AsyncGenerator[bytes] | None = None
        #: The last piece that came, and where in the file it ends.
        self._piece, self._end = memoryview(head), len(head)
        self._wanted = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._file.size}
        self._position = max(origins[whence] + offset, 0)
        return self._position

    def readall(self) -> bytes:
        content = bytearray(max(self._file.size - self._position, 0))
        self.readinto(content)
        return bytes(content)

    def readinto(self, buffer: Any) -> int:
        """It fills the buffer, as a local file does."""
        wanted = memoryview(buffer).cast("B")[: max(self._file.size - self._position, 0)]
        filled = 0
        while filled < len(wanted):
            part: bytes | memoryview
            behind = self._end - self._position
            if self._copy is not None:
                self._copy.seek(self._position)
                part = self._copy.read(len(wanted) - filled)
            elif 0 < behind <= len(self._piece):
                part = self._piece[len(self._piece) - behind :][: len(wanted) - filled]
            else:
                self._fetch(len(wanted) - filled)
                continue
            if not part:
                break
            wanted[filled : filled + len(part)] = part
            filled += len(part)
            self._position += len(part)
        return filled

    def _fetch(self, wanted: int) -> None:
        # Without ranges, the way ahead is to read on.
        reads_on = not self._file.info.has_ranges and self._position > self._end > 0
        is_jump = self._position != self._end and not reads_on
        self._wanted += max(wanted, len(self._piece))
        if copy := self._copy_instead(self._wanted, is_jump):
            self._stop()
            self._copy = open(copy, "rb")  # noqa: PTH123, SIM115 (`close` closes it)
            return
        if is_jump or self._pieces is None:
            self._stop()
            size = max(wanted, _FIRST_PIECE_BYTES)
            self._pieces = pieces(self._file, self._position, size, self._PIECES_AT_ONCE)
            self._end = self._position
        self._piece = memoryview(wait_for(_next(self._pieces)))
        self._end += len(self._piece)

    def _stop(self) -> None:
        # The event loop closes a generator that is dropped, and so ends its requests.
        self._pieces = None

    def close(self) -> None:
        self._stop()
        if self._copy is not None:
            self._copy.close()
        super().close()


async def _next(content: AsyncGenerator[bytes]) -> bytes:
    return await anext(content)
