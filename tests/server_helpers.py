"""Fixtures that serve the folder `bucket` of a test's working directory."""

import hashlib
import os
import re
import threading
import time
from contextlib import closing, contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from benchmarks.servers import HOST, Relay, s3_environment, s3_program, s3_server


class PlainHandler(SimpleHTTPRequestHandler):
    """As `python -m http.server`: pages for folders and dates for files, but no ranges or ETags."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass


class RangeHandler(PlainHandler):
    """As a CDN: ranges and ETags, but no pages for folders."""

    def do_HEAD(self):
        self.answer()

    def do_GET(self):
        self.wfile.write(self.answer())

    def answer(self):
        file = Path(self.translate_path(self.path))
        status, content, headers = 404, b"", {}
        if file.is_file():
            status, content = 200, file.read_bytes()
            headers = {"ETag": hashlib.md5(content).hexdigest(), "Accept-Ranges": "bytes"}
            if span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
                headers["Content-Range"] = f"bytes {span[1]}-{span[2]}/{len(content)}"
                status, content = 206, content[int(span[1]) : int(span[2]) + 1]
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        return content


class BareHandler(PlainHandler):
    """As a script: GET alone, and no size, date, range or ETag."""

    protocol_version = "HTTP/1.0"

    def do_HEAD(self):
        self.send_error(405)

    def send_header(self, name, value):
        if name not in ("Content-Length", "Last-Modified"):
            super().send_header(name, value)


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, *arguments):
        pass  # A client hangs up once it has seen enough.


@contextmanager
def web_server(handler):
    """Its `url` is that of the folder `bucket`."""
    with Server((HOST, 0), partial(handler, directory=Path.cwd())) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        with closing(Relay(server.server_port)) as relay:
            relay.url = f"http://{HOST}:{relay.port}/bucket"
            yield relay
        server.shutdown()


@pytest.fixture
def web(request):
    with web_server(getattr(request, "param", PlainHandler)) as relay:
        yield relay


@pytest.fixture
def s3(request, monkeypatch):
    if s3_program() is None:
        pytest.skip("rclone 1.65 or later is absent")
    Path("bucket").mkdir(exist_ok=True)
    options = getattr(request, "param", {})
    with s3_server(Path.cwd(), **options) as port, closing(Relay(port)) as relay:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            monkeypatch.delenv(name)
        for name, value in s3_environment(relay.port).items():
            monkeypatch.setenv(name, value)
        relay.url = "s3://bucket"
        yield relay


@pytest.fixture(params=["s3", "web"])
def server(request):
    return request.getfixturevalue(request.param)


def backdate(folder="bucket"):
    """A file that was written within this very second is waited for."""
    for file in Path(folder).rglob("*"):
        os.utime(file, (time.time() - 100,) * 2)


def downloads(relay):
    """The requests for files' content."""
    return [line for line in relay.requests if re.match(r"GET /[^?]*\.\w+($|\?)", line)]


def answer(status, body="", headers=""):
    head = f"HTTP/1.1 {status} X\r\nContent-Length: {len(body)}\r\nConnection: close\r\n"
    return f"{head}{headers}\r\n{body}".encode()
