"""A web server. It may lack ranges, ETags, sizes, HEAD and pages that list folders."""

import asyncio
import html
import re
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from http import HTTPStatus
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit

import aiohttp
from fsspec.implementations.http import HTTPFileSystem
from yarl import URL

from feedline.addresses import Request
from feedline.files.places.remote.client import (
    FOLDER,
    Client,
    Hiccup,
    Info,
    NoConnection,
    Refusal,
    may_pass,
)

_TIMEOUT = aiohttp.ClientTimeout(total=None, sock_connect=15, sock_read=60)
_LINK = re.compile(r"""(?i)<a\s[^<>]*?href\s*=\s*(?:"([^"]*)"|'([^']*)')""")
_MOST_PAGE_BYTES = 2**28
_PIECE_BYTES = 2**20
_GIVE_AGAIN = "A signed URL expires, and a run keeps no password or signature: give the URL anew"


class WebClient(Client):
    has_full_listings = False

    def __init__(self) -> None:
        # The sizes and ranges must be those of the bytes that arrive, so nothing is decompressed.
        session = {"timeout": _TIMEOUT, "trust_env": True, "auto_decompress": False}
        self._files = HTTPFileSystem(
            asynchronous=True, skip_instance_cache=True, client_kwargs=session
        )

    async def close(self) -> None:
        await (await self._files.set_session()).close()

    async def info(self, request: Request) -> Info:
        try:
            return await self._described(request)
        except FileNotFoundError:
            if "." in request.path.rpartition("/")[2]:
                raise
        # Not every server redirects from a folder's name to its page.
        return await self._described(_as_folder(request))

    async def _described(self, request: Request, *, may_wait: bool = True) -> Info:
        try:
            async with self.response(request, "HEAD") as response:
                info = _info_in(response)
        except Refusal:
            # A URL is signed for one method, and some servers know no other than GET.
            async with self.response(request, "GET", range(1)) as response:
                info = _info_in(response)
        headers = response.headers
        is_dated = info.version is not None and "ETag" not in headers
        if may_wait and is_dated and headers.get("Date") == headers["Last-Modified"]:
            await asyncio.sleep(1)  # Another edit within this second would get the same date.
            return await self._described(request, may_wait=False)
        return info

    async def listing(self, request: Request) -> dict[str, Info]:
        """The links on the folder's page that lead directly into it."""
        page = bytearray()
        async with self.response(_as_folder(request), "GET") as response:
            while len(page) < _MOST_PAGE_BYTES and (piece := await response.content.readany()):
                page += piece
        folder = str(response.url.with_query(None))
        start, entries = urlsplit(folder), {}
        for quoted in _LINK.findall(page.decode(errors="replace")):
            link = urlsplit(urljoin(folder, html.unescape("".join(quoted))))
            parent, _, name = unquote(link.path).removesuffix("/").rpartition("/")
            is_inside = link.netloc == start.netloc and f"{parent}/" == unquote(start.path)
            if is_inside and name not in ("", ".", ".."):
                entries[name] = Info(is_folder=link.path.endswith("/"))
        return entries

    async def read(self, request: Request, span: range | None = None) -> bytes:
        async with self.response(request, "GET", span) as response:
            if span and response.status != HTTPStatus.PARTIAL_CONTENT and span.start:
                raise Refusal("the server offers ranges of bytes, but does not send them")
            if span is None or response.status == HTTPStatus.PARTIAL_CONTENT:
                return await response.read()
            return await response.content.readexactly(len(span))

    async def stream(self, request: Request) -> AsyncGenerator[bytes]:
        async with self.response(request, "GET") as response:
            while piece := await response.content.read(_PIECE_BYTES):
                yield piece

    @asynccontextmanager
    async def response(
        self,
        request: Request,
        method: str,
        span: range | None = None,
        headers: dict[str, str] | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        headers = {"Accept-Encoding": "identity", **(headers or {})}
        if span:
            headers["Range"] = f"bytes={span.start}-{span.stop - 1}"
        session = await self._files.set_session()
        with _translated():
            async with session.request(method, _url(request), headers=headers) as response:
                _check_status(response)
                yield response


def _url(request: Request) -> URL:
    """A signature covers the URL's exact spelling, so only what may not be sent is encoded."""
    user = f"{request.user}@" if request.user else ""
    text = f"{request.scheme}://{user}{request.host}{request.path or '/'}?{request.query}"
    is_encoded = text.isascii() and " " not in text
    return URL(text.removesuffix("?"), encoded=is_encoded)


def _as_folder(request: Request) -> Request:
    return request._replace(path=f"{request.path.rstrip('/')}/")


def _info_in(response: aiohttp.ClientResponse) -> Info:
    headers = response.headers
    if response.url.path.endswith("/") and response.content_type == "text/html":
        return FOLDER
    is_partial = response.status == HTTPStatus.PARTIAL_CONTENT
    length = headers.get("Content-Range" if is_partial else "Content-Length", "").rpartition("/")[2]
    return Info(
        is_folder=False,
        size=int(length) if length.isdecimal() and int(length) else None,
        version=headers.get("ETag") or headers.get("Last-Modified"),
        has_ranges=is_partial or headers.get("Accept-Ranges") == "bytes",
    )


def _check_status(response: aiohttp.ClientResponse) -> None:
    status = response.status
    if status < HTTPStatus.MULTIPLE_CHOICES:
        return
    if status in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE):
        raise FileNotFoundError
    known = {known.value: f" {known.phrase}" for known in HTTPStatus}
    cause = f"the server answers {status}{known.get(status, '')}"
    if may_pass(status):
        wait = response.headers.get("Retry-After", "")
        raise Hiccup(cause, int(wait) if wait.isdecimal() else 0)
    is_denied = status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
    raise Refusal(f"{cause}. {_GIVE_AGAIN}" if is_denied else cause)


@contextmanager
def _translated() -> Iterator[Any]:
    """The library's own texts are left out where they may quote the URL."""
    try:
        yield
    except aiohttp.ClientConnectorCertificateError as error:
        raise Refusal(f"its certificate is not trusted: {error.certificate_error}") from None
    except aiohttp.ClientSSLError:
        raise Refusal("the server does not speak https") from None
    except aiohttp.ClientConnectorError as error:
        raise NoConnection(f"no connection to {error.host}:{error.port}") from None
    except aiohttp.ConnectionTimeoutError:
        raise NoConnection("the server takes no connection") from None
    except aiohttp.TooManyRedirects:
        raise Refusal("the server redirects without end") from None
    except (aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError, ValueError):
        raise Refusal("it is not a valid URL, or redirects to one that is not") from None
    except TimeoutError:
        raise Hiccup("the server does not answer") from None
    except (aiohttp.ClientError, ConnectionError, asyncio.IncompleteReadError):
        raise Hiccup("the connection was dropped") from None
