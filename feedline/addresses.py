"""URLs as paths, and back. No secret of a URL is in its path, or in what is shown and stored.

Formats join, resolve and compare paths, which would break the two slashes of a URL. So inside
feedline `s3://bucket/key` is the absolute path `/s3:/bucket/key`, and the folder that `data.zip`
holds is `data.zip@`. `shown` gives both their usual spelling again.
"""

import hashlib
import json
import os
import posixpath
import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
#: A regular expression for any of those suffixes.
ANY_ARCHIVE_SUFFIX = "|".join(map(re.escape, ARCHIVE_SUFFIXES))
#: It follows an archive's name, as in CNTK's map files.
ARCHIVE_MARK = "@"
_MARKED_ARCHIVE = re.compile(rf"(?i)({ANY_ARCHIVE_SUFFIX})@(?![\w@-])")
# A password may have a slash, as AWS's keys do, but a port's number is no password.
_URL = re.compile(
    r"(?is)(?P<scheme>s3|gs|https?)://"
    r"(?:(?P<user>[^/?#]*|[^/?#:]*:(?!\d+/)[^@?#]*)@)?(?P<host>[^/?#]*)(?P<rest>.*)"
)
# On Windows, an absolute path has a drive.
_REMOTE_START = (
    r"(?:[A-Za-z]:)?[\\/](?P<scheme>s3|gs|https?):[\\/](?P<host>[^\\/~\s]*)(~[0-9a-f]{8})?"
)
_REMOTE_PATH = re.compile(rf"(?s){_REMOTE_START}(?P<rest>[\\/].*)?")
_REMOTE_IN_TEXT = re.compile(rf"(?<![\w.]){_REMOTE_START}")
#: These parameters choose a form of the file, and are no secret.
_PUBLIC = re.compile(r"(?i)alt|dl|download|export|format|gid|inline|raw|ref|version(_?id)?|hidden")
#: These grant access. They differ from one signed URL to the next, for the same object.
_SIGNING = re.compile(
    r"(?i)x-(amz|goog)-.*|.*(signature|token|secret|password|accesskeyid|accessid|api_?key).*"
    r"|expires|policy|key-pair-id|auth|sig|s[eprtv]|spr|sk[a-z]+"
)
_SIGNED_QUERY = re.compile(r"(?i)\?[^\s'\"]*(sig|signature|token|key|secret|credential)=[^\s'\"]*")
_PASSWORD = re.compile(r"(?<=://)[^\s/:@]*:(?!\d+/)[^\s@]*@")
#: Workers and ranks inherit the environment, and no file holds it.
_VARIABLE = "FEEDLINE_URL_SECRETS"


class Request(NamedTuple):
    """How to ask for a remote path."""

    scheme: str
    host: str
    #: From its first slash on. For the web, it is percent-encoded.
    path: str
    #: `name:password`, percent-encoded.
    user: str = ""
    query: str = ""

    @property
    def is_for_web(self) -> bool:
        return self.scheme.startswith("http")


def is_url(text: str) -> bool:
    return _URL.match(text) is not None


def host_of(path: str) -> str | None:
    """The start of a remote path, such as `/s3:/bucket`. None for any other."""
    match = _REMOTE_PATH.fullmatch(path) if ":" in path else None
    return f"/{match['scheme']}:/{match['host']}" if match else None


def server_of(url: str) -> str:
    request = _parsed(url)
    return f"{request.scheme}://{request.host}"


def listed_path(folder: str, written: str) -> str:
    """Where an entry of a list leads. A URL counts only on the host of the list's own `folder`.

    So data cannot make feedline ask a server that the user has not named.
    """
    if "://" in written and is_url(written):
        path = _path_of(_parsed(written)._replace(query=""))
        if host_of(path) == host_of(folder):
            return path
    return os.path.join(folder, written)  # noqa: PTH118 (faster, on many rows)


def as_path(text: str) -> Path:
    """What the user typed, as a path."""
    if is_url(text):
        return Path(_path_of(_parsed(without_secrets(text))))
    return Path(os.path.expanduser(text))  # noqa: PTH111 (a Path raises on ~nobody)


def shown(text: str) -> str:
    """Any text, with the paths in it as the user would type them."""
    if ":" in text:
        text = _REMOTE_IN_TEXT.sub(r"\g<scheme>://\g<host>", text)
    return _MARKED_ARCHIVE.sub(r"\1", text) if ARCHIVE_MARK in text else text


def redacted(message: str) -> str:
    """For a message that quotes what the user typed, which may not have been taken for a URL."""
    if "://" not in message:
        return message
    return _SIGNED_QUERY.sub("?...", _PASSWORD.sub("", message))


def without_secrets(text: str) -> str:
    """A URL without its password and its private parameters. This process remembers them."""
    if not is_url(text):
        return text
    whole = _parsed(text)
    public = whole._replace(user="", query=_public_query(whole.query))
    path, known = _path_of(public), _remembered()
    is_plain = whole == _plain_request(path)
    if whole != public or not (is_plain or path in known):
        os.environ[_VARIABLE] = json.dumps(known | {path: whole})
    if whole == public:
        return text
    return f"{public.scheme}://{public.host}{public.path}?{public.query}".removesuffix("?")


def request_for(path: str) -> Request:
    """A file gets the password and the query of the nearest URL that was given for its host."""
    plain, known = _plain_request(path), _remembered()
    if not known:
        return plain
    path = Path(path).as_posix().removeprefix(Path(path).drive)
    if path in known:
        return Request(*known[path])
    of_host = [other for other in known if other.split("/")[:3] == path.split("/")[:3]]
    if not of_host:
        return plain
    nearest = max(reversed(of_host), key=lambda other: len(posixpath.commonpath([other, path])))
    given = Request(*known[nearest])
    return plain._replace(user=given.user, query=given.query)


def _remembered() -> dict[str, list[str]]:
    return json.loads(os.environ[_VARIABLE]) if _VARIABLE in os.environ else {}


def _parsed(url: str) -> Request:
    match = _URL.fullmatch(url)
    assert match
    user = (match["user"] or "").replace("/", "%2F")
    request = Request(match["scheme"].lower(), match["host"], match["rest"], user)
    if not request.is_for_web and not _SIGNED_QUERY.search(request.path):
        return request  # A key may have any character, and ? is a glob's.
    path, _, query = request.path.partition("#")[0].partition("?")
    return request._replace(path=path, query=query)


def _public_query(query: str) -> str:
    """Parameters that may be secret, and may as well say which file is meant, leave a digest."""
    public, unknown = [], []
    for parameter in filter(None, query.split("&")):
        name = parameter.partition("=")[0]
        if _PUBLIC.fullmatch(name):
            public.append(parameter)
        elif not _SIGNING.fullmatch(name):
            unknown.append(parameter)
    return "&".join([*public, f"hidden={_digest(str(unknown))}"] if unknown else public)


def _path_of(public: Request) -> str:
    host = f"{public.host}~{_digest(public.query)}" if public.query else public.host
    names = (unquote(public.path) if public.is_for_web else public.path).split("/")
    return "/".join([f"/{public.scheme}:", host, *filter(None, names)])


def _plain_request(path: str) -> Request:
    match = _REMOTE_PATH.fullmatch(path)
    assert match, path
    request = Request(match["scheme"], match["host"], (match["rest"] or "").replace(os.sep, "/"))
    if request.is_for_web:
        return request._replace(path=quote(request.path, errors="surrogateescape"))
    return request


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]
