"""S3 and the servers that speak its protocol."""

import asyncio
from contextvars import ContextVar
from typing import Any

import fsspec

from feedline.addresses import Request
from feedline.errors import first_line
from feedline.files.places.remote.buckets import BucketClient
from feedline.files.places.remote.client import (
    Content,
    Hiccup,
    NoConnection,
    Refusal,
    may_pass,
    version_of,
)
from feedline.files.places.remote.signed_reads import Pattern
from feedline.files.places.remote.web import WebClient

_CONNECTIONS = 64
_KEYS_ON_A_PAGE = 1000
#: What botocore has last sent and received for a read. Each task has its own.
_exchange: ContextVar[dict[str, Any]] = ContextVar("exchange")


def _note_request(request: Any, **_: Any) -> None:
    _exchange.get()["sent"] = request


def _note_answer(parsed: dict[str, Any], **_: Any) -> None:
    _exchange.get()["etag"] = parsed.get("ETag")


class S3Client(BucketClient):
    def __init__(self) -> None:
        super().__init__("s3")
        self._opening = asyncio.Lock()
        self._credentials: Any = None
        self._web = WebClient()
        #: By bucket. None where only botocore can read it.
        self._patterns: dict[str, Pattern | None] = {}

    async def files(self) -> Any:
        if self._files is None:
            async with self._opening:
                self._files = self._files or await self._opened()
        return self._files

    async def _opened(self) -> Any:
        """Without any credentials, a public bucket can still be read."""
        users = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
        retries = {"mode": "standard", "total_max_attempts": 2}
        settings = {"max_pool_connections": _CONNECTIONS, "retries": retries} | users
        # With more concurrency, s3fs would ask for each object's size before reading it.
        options = {"config_kwargs": settings, "max_concurrency": 1}
        files = self.file_system(**options)
        client = await files.set_session()
        self._credentials = client._get_credentials()
        if self._credentials is None and not files.anon:
            await client.close()
            files = self.file_system(**options, anon=True)
            client = await files.set_session()
        client.meta.events.register("before-send.s3.GetObject", _note_request)
        client.meta.events.register("after-call.s3.GetObject", _note_answer)
        # Parsing each object's date would take most of a listing's time.
        parsers = files.session.get_component("response_parser_factory")
        parsers.set_parser_defaults(timestamp_parser=str)
        return files

    async def read(self, request: Request, span: range | None = None) -> Content:
        if pattern := self._patterns.get(request.host):
            try:
                with self.translated():
                    on_web, headers = await pattern.for_object(request, self._credentials)
                return await self._web.read(on_web, span, headers)
            except (Refusal, NoConnection):
                self._patterns[request.host] = None  # botocore knows the way, or else the cause.
        exchange: dict[str, Any] = {}
        _exchange.set(exchange)
        answer = await super().read(request, span)
        self._patterns.setdefault(request.host, Pattern.of(exchange["sent"], request))
        return Content(answer.content, version_of(exchange["etag"]))

    async def objects_in(self, folder: str, *, is_glimpse: bool) -> tuple[list[Any], bool]:
        """`_ls` would list the folder above too, where this one does not exist."""
        most = _KEYS_ON_A_PAGE if is_glimpse else None
        listed = await (await self.files())._lsdir(folder, refresh=True, max_items=most)
        if not listed and "/" in folder:
            raise FileNotFoundError
        return listed, is_glimpse and len(listed) >= _KEYS_ON_A_PAGE

    async def close(self) -> None:
        await self._web.close()
        if self._files is not None:
            await (await self._files.set_session()).close()

    def failure(self, error: Exception) -> Refusal | Hiccup:
        from botocore import exceptions

        answer = getattr(error.__cause__ or error, "response", None)
        if isinstance(answer, dict) and "Error" in answer:
            return self._failure_in(answer)
        cause = first_line(error).rstrip(".")
        if isinstance(error, exceptions.SSLError):
            return Refusal(cause)
        if isinstance(error, exceptions.ConnectionError):
            return NoConnection(cause)
        if isinstance(error, exceptions.HTTPClientError | exceptions.IncompleteReadError):
            return Hiccup(cause)
        return super().failure(error)

    def _failure_in(self, answer: dict[str, Any]) -> Refusal | Hiccup:
        """The server's own message is left out, since some quote a key or a token."""
        status = answer.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        code = str(answer["Error"].get("Code", status))
        cause = f"the server answers {status} {'' if code.isdecimal() else code}".strip()
        if may_pass(status) or code == "RequestTimeout":
            return Hiccup(cause)
        if self._credentials is None:
            return Refusal(
                f"{cause}, and no credentials were found. Set AWS_PROFILE, or AWS_ACCESS_KEY_ID "
                "and AWS_SECRET_ACCESS_KEY"
            )
        return Refusal(f"{cause}. Check the credentials, and that they may list and get objects")
