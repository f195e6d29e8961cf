"""Repeats a request that botocore has made for one object of a bucket, for the others.

botocore works out the endpoint and the parameters anew for each object, which takes several times
as long as the request itself. Even its signer alone takes nearly as long as the request.
"""

import hashlib
import hmac
import re
import time
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self
from urllib.parse import quote, urlsplit

from feedline.addresses import Request

_ALGORITHM = "AWS4-HMAC-SHA256"
_NO_BODY = hashlib.sha256(b"").hexdigest()
_REGION = re.compile(rf"{_ALGORITHM} Credential=.*?/\d{{8}}/([^/]+)/s3/")
#: The signer sets these anew, and a checksum would go unread.
_OWN_HEADERS = ("x-amz-date", "x-amz-content-sha256", "x-amz-security-token", "x-amz-checksum-mode")


@dataclass(frozen=True)
class Pattern:
    #: The bucket's own address on the web.
    bucket: Request
    #: None where requests are not signed.
    region: str | None
    headers: dict[str, str]

    @classmethod
    def of(cls, sent: Any, request: Request) -> Self | None:
        """None unless what was `sent` is a plain request for that object."""
        url, key = urlsplit(sent.url), quote(request.path)
        headers = {
            name.lower(): value.decode() if isinstance(value, bytes) else value
            for name, value in sent.headers.items()
        }
        signed = _REGION.match(headers.get("authorization", ""))
        if url.query or not url.path.endswith(key) or ("authorization" in headers and not signed):
            return None
        further = {
            name: value
            for name, value in headers.items()
            if name.startswith("x-amz-") and name not in _OWN_HEADERS
        }
        bucket = Request(url.scheme, url.netloc, url.path.removesuffix(key))
        return cls(bucket, signed[1] if signed else None, further)

    async def for_object(
        self, request: Request, credentials: Any
    ) -> tuple[Request, dict[str, str]]:
        """The request on the web, and its headers."""
        on_web = self.bucket._replace(path=self.bucket.path + quote(request.path))
        if self.region is None:
            return on_web, self.headers
        current = await credentials.get_frozen_credentials()
        now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        return on_web, signed_headers(on_web, self.headers, current, self.region, now)


def signed_headers(
    request: Request, further: dict[str, str], credentials: Any, region: str, now: str
) -> dict[str, str]:
    """AWS Signature Version 4, for a GET without a query. A test compares it with botocore's."""
    headers = further | {"host": request.host, "x-amz-content-sha256": _NO_BODY, "x-amz-date": now}
    if credentials.token:
        headers["x-amz-security-token"] = credentials.token
    names = ";".join(sorted(headers))
    lines = "".join(f"{name}:{headers[name]}\n" for name in sorted(headers))
    canonical = f"GET\n{request.path}\n\n{lines}\n{names}\n{_NO_BODY}"
    scope = f"{now[:8]}/{region}/s3/aws4_request"
    text = f"{_ALGORITHM}\n{now}\n{scope}\n{hashlib.sha256(canonical.encode()).hexdigest()}"
    signature = hmac.digest(_signing_key(credentials.secret_key, scope), text.encode(), "sha256")
    headers["authorization"] = (
        f"{_ALGORITHM} Credential={credentials.access_key}/{scope}, SignedHeaders={names}, "
        f"Signature={signature.hex()}"
    )
    return headers


@lru_cache(maxsize=4)
def _signing_key(secret: str, scope: str) -> bytes:
    key = f"AWS4{secret}".encode()
    for part in scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    return key
