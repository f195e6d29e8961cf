"""Object storage, through the file systems of fsspec, which find credentials as usual."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import aiohttp
import fsspec

from feedline.addresses import Request
from feedline.errors import FeedlineError, first_line
from feedline.files.places.remote.client import (
    FOLDER,
    Client,
    Content,
    Hiccup,
    Info,
    Listing,
    Refusal,
    may_pass,
    version_of,
)


class BucketClient(Client):
    def __init__(self, scheme: str) -> None:
        self._scheme = scheme
        self._files: Any = None

    async def files(self) -> Any:
        if self._files is None:
            self._files = self.file_system()
        return self._files

    def file_system(self, **options: Any) -> Any:
        try:
            kind = fsspec.get_filesystem_class(self._scheme)
        except ImportError:
            library = {"s3": "s3fs", "gs": "gcsfs"}[self._scheme]
            raise FeedlineError(
                f"{self._scheme}:// needs the library {library}: pip install {library}"
            ) from None
        return kind(
            asynchronous=True, skip_instance_cache=True, use_listings_cache=False, **options
        )

    async def info(self, request: Request) -> Info:
        try:
            with self.translated():
                return _info_in(await (await self.files())._info(_name(request)))
        except Refusal:
            # A policy may allow listing below a prefix alone. If not, this refusal says more.
            if (await self.listing(request, is_glimpse=True)).entries:
                return FOLDER
            raise

    async def listing(self, request: Request, *, is_glimpse: bool) -> Listing:
        folder = _name(request)
        with self.translated():
            listed, is_cut = await self.objects_in(folder, is_glimpse=is_glimpse)
        entries: dict[str, Info] = {}
        for details in listed:
            parent, _, name = details["name"].removesuffix("/").rpartition("/")
            # Tools mark a folder with an empty object of its name.
            is_marker = entries.get(name) == FOLDER or name.endswith("_$folder$")
            if parent == folder and name not in ("", ".", "..") and not is_marker:
                entries[name] = _info_in(details)
        return Listing(entries, names_all=not is_cut, is_cut=is_cut)

    async def objects_in(self, folder: str, *, is_glimpse: bool) -> tuple[list[Any], bool]:
        """As fsspec describes them, and whether there may be more."""
        return await (await self.files())._ls(folder, detail=True), False

    async def read(self, request: Request, span: range | None = None) -> Content:
        start, end = (span.start, span.stop) if span else (None, None)
        with self.translated():
            read = (await self.files())._cat_file
            return Content(await read(_name(request), start=start, end=end))

    @contextmanager
    def translated(self) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, FeedlineError, Refusal, Hiccup):
            raise
        except Exception as error:  # Each cloud's library has errors of its own.
            raise self.failure(error) from None

    def failure(self, error: Exception) -> Refusal | Hiccup:
        cause = first_line(error).rstrip(".")
        status = getattr(error, "code", None)
        if isinstance(status, int):
            return Hiccup(cause) if may_pass(status) else Refusal(cause)
        is_of_network = isinstance(error, aiohttp.ClientError | ConnectionError | TimeoutError)
        is_busy = getattr(error, "errno", None) == errno.EBUSY
        return Hiccup(cause) if is_of_network or is_busy else Refusal(cause)


def _name(request: Request) -> str:
    return f"{request.host}{request.path}".rstrip("/")


def _info_in(details: dict[str, Any]) -> Info:
    if details["type"] == "directory":
        return FOLDER
    version = version_of(details.get("ETag")) or details.get("generation")
    return Info(is_folder=False, size=int(details["size"]), version=version and str(version))
