"""A web server. It may lack ranges, ETags, sizes, HEAD and pages that list folders."""

import asyncio
import html
import re
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import cache
from http import HTTPStatus
from urllib.parse import unquote, urljoin, urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
from fsspec.implementations.http import HTTPFileSystem
from yarl import URL

from feedline.addresses import Request
from feedline.files.places.remote.client import (
    FOLDER,
    Client,
    Content,
    Hiccup,
    Info,
    Listing,
    NoConnection,
    Refusal,
    may_pass,
    version_of,
)

_TIMEOUT = aiohttp.ClientTimeout(total=None, sock_connect=15, sock_read=60)
_LINK = re.compile(r"""(?i)<a\s[^<>]*?href\s*=\s*(?:"([^"]*)"|'([^']*)')""")
_MADE_BY_A_SERVER = re.compile(rb"<title>(Index of|Directory listing for) ")
_MOST_PAGE_BYTES = 2**28
_PIECE_BYTES = 2**20
_GIVE_AGAIN = "If it takes a password or a signature, give a fresh one, since a run keeps neither"


class WebClient(Client):
    def __init__(self) -> None:
        # The sizes and ranges must be those of the bytes that arrive, so nothing is decompressed.
        session = {"timeout": _TIMEOUT, "auto_decompress": False}
        self._files = HTTPFileSystem(
            asynchronous=True, skip_instance_cache=True, client_kwargs=session
        )
        # The library would look the proxy up for each request, which doubles its work.
        self._proxy_for = cache(_proxy_for)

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
            async with self._response(request, "HEAD") as response:
                info = _info_in(response)
        except Refusal:
            # A URL is signed for one method, and some servers know no other than GET.
            async with self._response(request, "GET", range(1)) as response:
                info = _info_in(response)
        headers = response.headers
        is_dated = info.version is not None and "ETag" not in headers
        if may_wait and is_dated and headers.get("Date") == headers["Last-Modified"]:
            await asyncio.sleep(1)  # Another edit within this second would get the same date.
            return await self._described(request, may_wait=False)
        return info

    async def listing(self, request: Request, *, is_glimpse: bool) -> Listing:
        """The links on the folder's page that lead directly into it."""
        page = bytearray()
        async with self._response(_as_folder(request), "GET") as response:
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
        return Listing(entries, names_all=bool(_MADE_BY_A_SERVER.search(page)))

    async def read(
        self, request: Request, span: range | None = None, headers: dict[str, str] | None = None
    ) -> Content:
        async with self._response(request, "GET", span, headers) as response:
            version = version_of(response.headers.get("ETag"))
            if span is None or "Content-Range" in response.headers:
                return Content(await response.read(), version)
            # A proxy that has not cached the file yet may send all of it.
            for start in range(0, span.start, _PIECE_BYTES):
                await response.content.readexactly(min(_PIECE_BYTES, span.start - start))
            return Content(await response.content.readexactly(len(span)), version)

    async def stream(self, request: Request) -> AsyncGenerator[bytes]:
        async with self._response(request, "GET") as response:
            while piece := await response.content.read(_PIECE_BYTES):
                yield piece

    @asynccontextmanager
    async def _response(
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
        proxy = self._proxy_for(request.scheme, request.host)
        with _translated():
            url = _url(request)
            async with session.request(method, url, headers=headers, proxy=proxy) as response:
                _check_status(response)
                if _leads_to_another_page(response):
                    raise Refusal("the server redirects to a web page, as for signing in")
                yield response


def _proxy_for(scheme: str, host: str) -> str | None:
    return None if proxy_bypass(host) else getproxies().get(scheme)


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
    disposition = response.content_disposition
    is_partial = "Content-Range" in headers
    length = headers.get("Content-Range" if is_partial else "Content-Length", "").rpartition("/")[2]
    return Info(
        is_folder=False,
        size=int(length) if length.isdecimal() and int(length) else None,
        version=version_of(headers.get("ETag")) or headers.get("Last-Modified"),
        has_ranges=is_partial or headers.get("Accept-Ranges") == "bytes",
        file_name=(disposition and disposition.filename) or response.url.name,
    )


def _leads_to_another_page(response: aiohttp.ClientResponse) -> bool:
    if not response.history or response.content_type != "text/html":
        return False
    asked, given = (url.path.rstrip("/") for url in (response.history[0].url, response.url))
    return asked.rpartition("/")[2] != given.rpartition("/")[2]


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
def _translated() -> Iterator[None]:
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
