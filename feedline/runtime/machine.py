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
#: Where Linux mounts the control groups (cgroups), which hold a container's limits.
CGROUP_ROOT = Path("/sys/fs/cgroup")
#: The file that lists the control groups of this process.
PROCESS_CGROUPS = Path("/proc/self/cgroup")
#: Where NCCL keeps the buffers that the ranks of one machine share.
SHARED_MEMORY = Path("/dev/shm")
# Version 1 of cgroups has a folder for each controller. Version 2 has one tree without a name.
_CGROUP_V2 = ""
# The numbers of two options of mallopt, from glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_KEPT_FREE_BYTES = 2**30


def cores() -> int:
    """How many cores this process may use, given its CPU affinity and any container's quota."""
    quotas = _cgroup_limits(_CGROUP_V2, "cpu.max")
    quotas += _cgroup_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    cores_by_quota = [math.ceil(quota / period) for quota, period in quotas]
    return min([_cores_by_affinity(), *cores_by_quota])


def memory() -> int:
    """How many bytes of memory this process may use, given any container's limit."""
    limits = _cgroup_limits(_CGROUP_V2, "memory.max")
    limits += _cgroup_limits("memory", "memory.limit_in_bytes")
    bytes_by_limit = [limit for (limit,) in limits]
    return min([psutil.virtual_memory().total, *bytes_by_limit])


def keep_freed_memory() -> None:
    """Make glibc keep freed memory for reuse.

    By default it returns large blocks to the system at once, so every training step would pay
    for the same page faults again.
    """
    library, _ = platform.libc_ver()
    if library == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, _KEPT_FREE_BYTES)
        libc.mallopt(_M_MMAP_MAX, 0)


def _cores_by_affinity() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0)) or 1
    return os.cpu_count() or 1


def _cgroup_limits(controller: str, *file_names: str) -> list[list[int]]:
    """The numbers in these files, for each control group that limits this process."""
    limits = []
    for folder in _cgroup_folders(controller):
        try:
            text = " ".join((folder / name).read_text() for name in file_names)
            numbers = [int(word) for word in text.split()]
        except (OSError, ValueError):
            continue  # In a group without a limit, the file is absent or says "max".
        if numbers and numbers[0] > 0:  # Version 1 writes -1 for no limit.
            limits.append(numbers)
    return limits


def _cgroup_folders(controller: str) -> list[Path]:
    """The folders of this process's control group and of its ancestors, whose limits also hold."""
    if not PROCESS_CGROUPS.exists():
        return []
    folders = []
    for line in PROCESS_CGROUPS.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            folders += [CGROUP_ROOT / controller / level for level in (group, *group.parents)]
    return folders
