"""What feedline asks of a server, and the ways in which that can fail."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator
from typing import NamedTuple

from feedline.addresses import Request

#: The start of a version that is a strong ETag.
EXACT = "etag:"


class Info(NamedTuple):
    is_folder: bool
    size: int | None = None
    #: It changes with the content. None where the server does not say, or has not been asked.
    version: str | None = None
    has_ranges: bool = True
    #: What a browser would save it as, after any redirect.
    file_name: str = ""

    @property
    def is_complete(self) -> bool:
        return self.size is not None and self.version is not None


FOLDER = Info(is_folder=True)


class Listing(NamedTuple):
    entries: dict[str, Info]
    #: Whether a name that it lacks is not there. Anyone's page may link to only some files.
    names_all: bool = True
    #: Whether there are further pages.
    is_cut: bool = False


class Content(NamedTuple):
    content: bytes
    #: As in `Info`, if the answer has an ETag that tells exactly which version it is.
    version: str | None = None


def version_of(etag: str | None) -> str | None:
    """A weak ETag may be another for the same bytes, so it has no mark that invites comparing."""
    return etag if not etag or etag.startswith("W/") else EXACT + etag.strip('"')


class Refusal(Exception):
    """Asking again would not help. The text gives the cause, and holds no secret."""


class Hiccup(Exception):
    """Throttling, a dropped connection or a fault of the server, any of which may pass."""

    def __init__(self, cause: str, wait_seconds: float = 0) -> None:
        super().__init__(cause)
        #: How long the server has asked to be left alone.
        self.wait_seconds = wait_seconds


class NoConnection(Hiccup):
    """With a server that has never answered, this is more likely a mistake in its address."""


def may_pass(status: int) -> bool:
    return status in (408, 429) or (status >= 500 and status != 501)


class Client(ABC):
    """Its methods raise `Refusal`, `Hiccup` or, where nothing is there, `FileNotFoundError`."""

    @abstractmethod
    async def info(self, request: Request) -> Info: ...

    @abstractmethod
    async def listing(self, request: Request, *, is_glimpse: bool) -> Listing:
        """A glimpse may end after the first page."""

    @abstractmethod
    async def read(self, request: Request, span: range | None = None) -> Content:
        """Those bytes of a file, or all."""

    async def stream(self, request: Request) -> AsyncGenerator[bytes]:
        """A file from its start, for a server without ranges."""
        yield (await self.read(request)).content

    async def close(self) -> None:  # noqa: B027 (optional)
        """End its connections."""
