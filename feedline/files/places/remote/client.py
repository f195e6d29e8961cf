"""What feedline asks of a server, and the ways in which that can fail."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator
from typing import NamedTuple

from feedline.addresses import Request


class Info(NamedTuple):
    is_folder: bool
    size: int | None = None
    #: It changes with the content. None where the server does not say, or has not been asked.
    version: str | None = None
    has_ranges: bool = True


FOLDER = Info(is_folder=True)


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

    #: Whether a listing names all that is in a folder, and has each file's size and version.
    has_full_listings: bool

    @abstractmethod
    async def info(self, request: Request) -> Info: ...

    @abstractmethod
    async def listing(self, request: Request) -> dict[str, Info]: ...

    @abstractmethod
    async def read(self, request: Request, span: range | None = None) -> bytes:
        """Those bytes of a file, or all."""

    async def stream(self, request: Request) -> AsyncGenerator[bytes]:
        """A file from its start, for a server without ranges."""
        yield await self.read(request)

    async def close(self) -> None:  # noqa: B027 (optional)
        """End its connections."""
