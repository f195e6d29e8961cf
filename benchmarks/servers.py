"""Servers on 127.0.0.1 that give a folder's files. The tests use them too."""

import asyncio
import os
import shutil
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

HOST = "127.0.0.1"
KEY, SECRET = "dummy-key", "dummy-secret"
_SECONDS_TO_START = 30


def s3_program() -> str | None:
    """rclone can serve S3 from version 1.65 on."""
    program = shutil.which("rclone")
    if program is None:
        return None
    usage = subprocess.run([program, "serve", "--help"], capture_output=True, text=True).stdout
    return program if " s3 " in usage else None


def s3_environment(port: int) -> dict[str, str]:
    """With these, the clients ask no other address, and read none of the user's credentials."""
    return {
        "AWS_ENDPOINT_URL": f"http://{HOST}:{port}",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NO_PROXY": HOST,
        "no_proxy": HOST,
    }


def free_port() -> int:
    with socket.create_server((HOST, 0)) as free:
        return int(free.getsockname()[1])


@contextmanager
def s3_server(root: Path, *, is_public: bool = False, is_fixed: bool = False) -> Iterator[int]:
    """Each folder in `root` is a bucket. It gives the port. `is_fixed` lets it cache listings."""
    port = free_port()
    command = [str(s3_program()), "serve", "s3", str(root), f"--addr={HOST}:{port}", "--read-only"]
    command += [f"--config={os.devnull}", "--poll-interval=0", "--log-level=EMERGENCY"]
    command += [] if is_fixed else ["--dir-cache-time=0s"]
    command += [] if is_public else [f"--auth-key={KEY},{SECRET}"]
    with subprocess.Popen(command) as server:
        try:
            deadline = time.monotonic() + _SECONDS_TO_START
            while not _is_listening(port):
                if time.monotonic() > deadline or server.poll() is not None:
                    raise RuntimeError("The S3 server did not start.")
                time.sleep(0.02)
            yield port
        finally:
            server.kill()


def _is_listening(port: int) -> bool:
    with suppress(OSError), socket.create_connection((HOST, port)):
        return True
    return False


class Relay:
    """Stands before a server. It notes each request, and can delay it or answer in its place."""

    def __init__(self, server_port: int, delay_seconds: float = 0) -> None:
        self._server_port, self.delay_seconds = server_port, delay_seconds
        #: The first line of each request.
        self.requests: list[str] = []
        #: Given that line, it gives what to send before hanging up, or None to pass it on.
        self.interfere: Callable[[str], bytes | None] = lambda request: None
        self.most_at_once = self._at_once = self.bytes_sent = 0
        self._loop = asyncio.new_event_loop()
        self._server = self._loop.run_until_complete(
            asyncio.start_server(self._serve, HOST, 0, backlog=1024)
        )
        self.port = self._server.sockets[0].getsockname()[1]
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def close(self) -> None:
        asyncio.run_coroutine_threadsafe(self._hang_up(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _hang_up(self) -> None:
        self._server.close()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)

    async def _serve(self, client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            server, to_server = await asyncio.open_connection(HOST, self._server_port)
            answers = asyncio.ensure_future(self._pass_on(server, to_client))
            try:
                while await self._pass_request(client, to_server, to_client):
                    pass
            finally:
                answers.cancel()
                to_server.close()
        to_client.close()

    async def _pass_request(
        self,
        client: asyncio.StreamReader,
        to_server: asyncio.StreamWriter,
        to_client: asyncio.StreamWriter,
    ) -> bool:
        request = await client.readuntil(b"\r\n\r\n")
        line = request.partition(b" HTTP/")[0].decode()
        self.requests.append(line)
        self._at_once += 1
        self.most_at_once = max(self.most_at_once, self._at_once)
        await asyncio.sleep(self.delay_seconds)
        self._at_once -= 1
        if (answer := self.interfere(line)) is not None:
            to_client.write(answer)
            return False
        to_server.write(request)
        return True

    async def _pass_on(self, server: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            while content := await server.read(2**18):
                self.bytes_sent += len(content)
                to_client.write(content)
                await to_client.drain()
        to_client.close()
