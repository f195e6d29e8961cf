"""The cores and memory that this process may use, container limits included."""

import math
import os
from pathlib import Path

import psutil


def cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quota = _cgroup("cpu.max")
    return min(allowed or 1, math.ceil(quota[0] / quota[1])) if quota else allowed or 1


def memory() -> int:
    return min([psutil.virtual_memory().total, *_cgroup("memory.max")])


def _cgroup(name: str) -> list[int]:
    try:
        return [int(word) for word in Path("/sys/fs/cgroup", name).read_text().split()]
    except (OSError, ValueError):
        return []  # No such system, or the limit is "max".
