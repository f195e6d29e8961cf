"""What the system gives this process: cores and memory within container limits, and signals."""

import ctypes
import math
import os
import platform
import signal
from contextlib import suppress
from pathlib import Path

import psutil

STOP_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR2") if hasattr(signal, name)
]
GROUPS, OWN_GROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = _limits("", "cpu.max") + _limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return min([allowed or 1, *(math.ceil(quota / period) for quota, period in quotas)])


def memory() -> int:
    limits = _limits("", "memory.max") + _limits("memory", "memory.limit_in_bytes")
    return min([psutil.virtual_memory().total, *(limit for (limit,) in limits)])


def keep_freed_memory() -> None:
    """glibc hands large blocks back at once, and each step would fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, most_mappings = -1, -4
        ctypes.CDLL(None).mallopt(trim_threshold, 2**30)
        ctypes.CDLL(None).mallopt(most_mappings, 0)


def _limits(controller: str, *files: str) -> list[list[int]]:
    """Those of this process's control group and of each above it. Version 2 has no controller."""
    found = []
    for line in OWN_GROUPS.read_text().splitlines() if OWN_GROUPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        group = Path(path.lstrip("/"))
        for level in [group, *group.parents] if controller in controllers.split(",") else ():
            with suppress(OSError, ValueError):  # Without a limit, it may be absent or say "max".
                text = " ".join((GROUPS / controller / level / name).read_text() for name in files)
                found.append([int(word) for word in text.split()])
    return [numbers for numbers in found if numbers and numbers[0] > 0]
