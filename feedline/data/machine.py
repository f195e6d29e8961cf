"""What the system gives this process: cores and memory within container limits, and signals."""

import ctypes
import math
import os
import platform
import signal
from pathlib import Path

import psutil

STOP_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR2") if hasattr(signal, name)
]


def cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quota = _cgroup("cpu.max")
    return min(allowed or 1, math.ceil(quota[0] / quota[1])) if quota else allowed or 1


def memory() -> int:
    return min([psutil.virtual_memory().total, *_cgroup("memory.max")])


def keep_freed_memory() -> None:
    """glibc hands large blocks back at once, and each step would fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, most_mappings = -1, -4
        ctypes.CDLL(None).mallopt(trim_threshold, 2**30)
        ctypes.CDLL(None).mallopt(most_mappings, 0)


def _cgroup(name: str) -> list[int]:
    try:
        return [int(word) for word in Path("/sys/fs/cgroup", name).read_text().split()]
    except (OSError, ValueError):
        return []  # No such system, or the limit is "max".
