"""Class folders behind a server that adds 20 ms to each request, beside the local disk.

The S3 server, the relay that delays, and feedline all share this machine's cores.
"""

import json
import os
import resource
import statistics
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks.servers import Relay, s3_environment, s3_program, s3_server
from benchmarks.workbench import ROOT, fashion_pngs, photos, run_parts

DELAY_SECONDS = 0.02
ROUNDS = 3
# The line between the passes lets the relay tell their requests apart.
_PASSES = """
import json, sys, time
import feedline.api

began = time.perf_counter()
with feedline.load([f"dataset.path={sys.argv[1]}", "split.val=0"]) as data:
    samples = sum(len(batch.ids) for batch in data.train.batches(0))
    print("figures", json.dumps([samples, time.perf_counter() - began]), flush=True)
    input()
    sum(1 for _ in data.train.batches(1))
"""


class Pass(NamedTuple):
    samples: int
    #: From the call of `load` to the end of the first epoch, and from the start of Python.
    seconds: float
    whole_seconds: float
    cpu_seconds: float
    requests: int
    later_requests: int


def _pass(path: str, cache: Path, relay: Relay) -> Pass:
    environment = os.environ | s3_environment(relay.port) | {"FEEDLINE_CACHE": str(cache)}
    relay.requests.clear()
    began, cpu_before = time.perf_counter(), _cpu_of_children()
    command = [sys.executable, "-c", _PASSES, path]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, cwd=ROOT, env=environment, stdin=pipe, stdout=pipe) as process:
        assert process.stdout
        line = next(line for line in process.stdout if line.startswith(b"figures"))
        whole_seconds, requests = time.perf_counter() - began, len(relay.requests)
        process.communicate(b"\n")
    samples, seconds = json.loads(line.removeprefix(b"figures"))
    cpu_seconds, later_requests = _cpu_of_children() - cpu_before, len(relay.requests) - requests
    return Pass(samples, seconds, whole_seconds, cpu_seconds, requests, later_requests)


def _cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _compare(folder: Path, scratch: Path) -> None:
    if s3_program() is None:
        sys.exit("This needs rclone 1.65 or later, as the S3 server.")
    url = f"s3://{folder.name}"
    passes: dict[str, list[Pass]] = {"local": [], "S3": [], "S3, a second run": []}
    with (
        s3_server(folder.parent, is_fixed=True) as port,
        closing(Relay(port, DELAY_SECONDS)) as relay,
    ):
        _pass(url, scratch, relay)  # The server reads each file once for its ETag.
        for _ in range(ROUNDS):
            with TemporaryDirectory(dir=scratch) as cache:
                for name, path in zip(passes, (str(folder), url, url), strict=True):
                    passes[name].append(_pass(path, Path(cache), relay))
    medians = {
        name: Pass(*map(statistics.median, zip(*rounds, strict=True)))
        for name, rounds in passes.items()
    }
    local = medians["local"]
    print(f"{local.samples:,} images, medians of {ROUNDS}")
    print("| From | First pass | With the start | CPU | Requests | In the next epoch |")
    for name, one in medians.items():
        print(
            f"| {name} | {one.seconds:.1f} s, {one.seconds / local.seconds:.1f} times "
            f"| {one.whole_seconds:.1f} s, {one.whole_seconds / local.whole_seconds:.1f} times "
            f"| {one.cpu_seconds:.1f} s | {one.requests:,} | {one.later_requests} |"
        )


def small_images(scratch: Path) -> None:
    _compare(fashion_pngs() / "test", scratch)


def large_images(scratch: Path) -> None:
    _compare(photos(), scratch)


if __name__ == "__main__":
    run_parts(small_images, large_images)
