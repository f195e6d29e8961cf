"""Runs contenders in turn, each in a process of its own, and sums up their figures."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import Any

import psutil

from benchmarks.workbench import ROOT, WORK
from feedline.runtime.machine import cores

ROUNDS = 3
#: The worker counts that a peer may choose from.
COUNTS = sorted({0, cores() // 2, cores(), cores() + 1})
# Installed one by one, so that a peer that will not build stops no other.
_PEERS = (
    "pandas",
    "polars",
    "datasets transformers",
    "lightning",
    "tfrecord",
    "spdl",
    "ffcv numba opencv-python-headless",
    "ultralytics",
)


class WillNotRun(Exception):
    """A contender failed, or did not do the work that was asked of it."""


@dataclass
class Run:
    #: Seconds before the first epoch, without the imports.
    setup: float
    #: How long each epoch took, and how many samples it had.
    seconds: list[float]
    samples: list[int]
    #: Seconds that the whole process took.
    whole: float
    megabytes: float
    accuracy: float | None = None

    @property
    def cold(self) -> float:
        """Seconds until the first epoch has ended."""
        return self.setup + self.seconds[0]

    @property
    def rate(self) -> float:
        """Samples per second in the later epochs, or in the only one."""
        rates = [count / seconds for count, seconds in zip(self.samples, self.seconds, strict=True)]
        return median(rates[1:] or rates)


@dataclass
class Contender:
    name: str
    #: A module of `benchmarks.contenders`, and a function in it.
    entry: str
    task: dict[str, Any]
    #: The worker counts to choose from, and a smaller task to choose on.
    counts: list[int] = field(default_factory=list)
    trial: dict[str, Any] = field(default_factory=dict)
    runs: list[Run] = field(default_factory=list)
    problem: str | None = None
    #: It starts here, and so imports this checkout's feedline.
    checkout: Path = ROOT

    def run(self, work: Path, **changes: Any) -> Run:
        """Run once with an empty cache. `changes` replace entries of the task."""
        module, function = self.entry.split(":")
        runs_here = module in ("ours", "shards") or function in ("tutorial", "dataloader_v2")
        python = sys.executable if runs_here else peers_python()
        task = json.dumps(self.task | changes)
        _read_into_memory(self.task | changes)
        command = [python, "-m", f"benchmarks.contenders.{module}", function, task]
        output, seconds, megabytes = watched(command, work / "cache", cwd=self.checkout)
        shutil.rmtree(work / "cache", ignore_errors=True)
        return Run(**json.loads(output.splitlines()[-1]), whole=seconds, megabytes=megabytes)

    def typical(self, figure: str) -> float:
        return median(getattr(run, figure) for run in self.runs)

    def spread(self, figure: str, form: str) -> str:
        values = [getattr(run, figure) for run in self.runs]
        return f"{median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def training(name: str, overrides: list[str], **task: int) -> Contender:
    return Contender(name, "ours:training", {"overrides": overrides, **task})


def loading(
    name: str, overrides: list[str], epochs: int, shape: list[int] | None, **task: bool
) -> Contender:
    return Contender(
        name, "ours:loading", {"overrides": overrides, "epochs": epochs, "shape": shape, **task}
    )


def measured(contenders: list[Contender], work: Path, samples: int | None = None) -> None:
    """Fill in the contenders' runs. An epoch that lacks any of the `samples` rules one out."""

    def in_turn(action: Callable[[Contender], None]) -> None:
        for contender in contenders:
            if contender.problem:
                continue
            try:
                action(contender)
            except WillNotRun as error:
                contender.problem = str(error)

    def choose_workers(contender: Contender) -> None:
        if contender.counts:
            rates = {
                count: contender.run(work, workers=count, **contender.trial).rate
                for count in contender.counts
            }
            contender.task["workers"] = max(rates, key=rates.__getitem__)

    def measure(contender: Contender) -> None:
        run = contender.run(work)
        contender.runs.append(run)
        if samples and set(run.samples) != {samples} and "replay" not in contender.task:
            raise WillNotRun(f"it gave {run.samples} samples, not {samples}")

    in_turn(choose_workers)
    for _ in range(ROUNDS):
        in_turn(measure)


def race(title: str, contenders: list[Contender], samples: int, work: Path) -> None:
    """Prints a Markdown table."""
    measured(contenders, work, samples)
    print(f"\n| {title} | Workers | Samples/s | Cold start, s | Process, s | MB | Accuracy |")
    print("|---" * 7 + "|")
    for contender in contenders:
        cells = [f"Will not run: {contender.problem}"] if contender.problem else _cells(contender)
        print(f"| {contender.name} | {' | '.join(cells)} |", flush=True)


def speed_up(what: str, ours: Contender, peer: Contender, figure: str = "rate") -> None:
    if ours.problem or peer.problem:
        print(f"- {what}, against {peer.name}: not measured")
        return
    if figure == "rate":
        ratio = ours.typical(figure) / peer.typical(figure)
    else:  # The other figures are times, so less is better.
        ratio = peer.typical(figure) / ours.typical(figure)
    print(f"- {what}: {ratio:.2f} x {peer.name}")


def _cells(contender: Contender) -> list[str]:
    rate = contender.spread("rate", ",.0f")
    if "replay" in contender.task:
        return ["", rate, "", "", "", ""]
    default_workers = "auto" if contender.entry.startswith("ours") else ""
    return [
        str(contender.task.get("workers", default_workers)),
        rate,
        contender.spread("cold", ".1f"),
        f"{contender.typical('whole'):.1f}",
        f"{contender.typical('megabytes'):,.0f}",
        f"{contender.typical('accuracy'):.3f}" if contender.runs[0].accuracy else "",
    ]


def watched(
    command: list[Any], cache: Path, share: float = 0.01, cwd: Path = ROOT
) -> tuple[str, float, float]:
    """What a command printed, its seconds, and the peak of its anonymous memory in MB.

    Watching takes at most `share` of a core, or it would slow those with many processes the most.
    """
    environment = os.environ | {"FEEDLINE_CACHE": str(cache)}
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        began, peak, pause = time.perf_counter(), 0, 0.1
        process = psutil.Popen(command, stdout=output, stderr=errors, cwd=cwd, env=environment)
        while True:
            with suppress(psutil.TimeoutExpired):
                status = process.wait(pause)
                break
            watch_began = time.thread_time()
            with suppress(psutil.Error, OSError):
                peak = max(peak, _anonymous_bytes([process, *process.children(recursive=True)]))
            pause = (time.thread_time() - watch_began) / share
        seconds = time.perf_counter() - began
        output.seek(0)
        errors.seek(0)
        if status:
            error_lines = errors.read().strip().splitlines()
            raise WillNotRun(error_lines[-1] if error_lines else f"status {status}")
        return output.read(), seconds, peak / 1e6


def _read_into_memory(task: dict[str, Any]) -> None:
    """Read the task's files once, so that no contender pays for the disk because it came first."""
    settings = {}
    for override in task.get("overrides", ()):
        key, _, value = override.partition("=")
        settings[key] = value
    path = Path(task.get("path") or settings["dataset.path"])
    for file in filter(Path.is_file, [path, *path.rglob("*")]):
        with file.open("rb", buffering=0) as opened:
            while opened.read(min(file.stat().st_size, 2**20)):
                pass


def _anonymous_bytes(processes: list[psutil.Process]) -> int:
    """Bytes that no file backs, on Linux. Pages that forked workers share count once."""
    if len(processes) == 1:
        usage = processes[0].memory_info()
        return usage.rss - usage.shared
    kilobytes = 0
    for process in processes:
        for line in Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines():
            if line.startswith(("Pss_Anon", "Pss_Shmem")):
                _, amount, _ = line.split()
                kilobytes += int(amount)
    return 1024 * kilobytes


@cache
def peers_python() -> Path:
    """The Python of a separate environment that has the peers, and the same torch as this one."""
    folder = WORK / "peers"
    python = folder / "bin" / "python"
    if not (folder / ".done").exists():
        install = [str(python), "-m", "pip", "install", "--quiet"]
        torch_pins = [
            f"{name}=={version(name).partition('+')[0]}" for name in ("torch", "torchvision")
        ]
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([*install, *torch_pins], check=True)
        exit_codes = [
            subprocess.run([*install, *torch_pins, *peer.split()]).returncode for peer in _PEERS
        ]
        if not any(exit_codes):
            (folder / ".done").touch()
    return python
