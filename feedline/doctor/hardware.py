"""Checks of the cores, the memory, the cache's disk and the device."""

import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import psutil
import torch

from feedline.cache import cache_folder, is_on_network
from feedline.doctor.finding import Finding
from feedline.errors import counted, first_line
from feedline.files.writing import size_text
from feedline.runtime import devices, machine

# The libraries alone take about half of this.
_LEAST_FREE_MEMORY = 10**9
_LEAST_FREE_DISK = 2 * 10**9
# NCCL needs it between GPUs. Docker's default is 64 MB.
_LEAST_SHARED_MEMORY = 10**9
_LEAST_FREE_SHARE_OF_GPU = 0.5
_DRIVER_SECONDS = 10
_OTHER_CACHE = "Set FEEDLINE_CACHE to a folder on a local disk with room."


def check_host(*, has_several_gpus: bool) -> Iterator[Finding]:
    yield _check_memory()
    if machine.SHARED_MEMORY.is_dir():
        yield _check_shared_memory(is_needed=has_several_gpus)
    yield _check_cache()


def _check_memory() -> Finding:
    cores, limit = machine.cores(), machine.memory()
    free = min(psutil.virtual_memory().available, limit)
    summary = f"{counted(cores, 'core')}, {size_text(limit)} of memory, {size_text(free)} free"
    details = {"cores": cores, "memory": limit, "free": free}
    if free < _LEAST_FREE_MEMORY:
        remedy = "End other programs, or give the container or the job more memory."
        return Finding("Host", summary, "warning", remedy, details)
    return Finding("Host", summary, details=details)


def _check_shared_memory(*, is_needed: bool) -> Finding:
    free = shutil.disk_usage(machine.SHARED_MEMORY).free
    summary, details = f"{size_text(free)} free", {"free": free}
    if free >= _LEAST_SHARED_MEMORY:
        return Finding("/dev/shm", summary, details=details)
    if not is_needed:
        summary += ", which is enough, since only training on several GPUs uses it"
        return Finding("/dev/shm", summary, details=details)
    remedy = "Several GPUs need more. Start the container with --shm-size=1g or --ipc=host."
    return Finding("/dev/shm", summary, "warning", remedy, details)


def _check_cache() -> Finding:
    folder = cache_folder()
    # A report may be made public, and the home folder has the user's name.
    is_at_home = folder.is_relative_to(Path.home())
    name = Path("~", folder.relative_to(Path.home())) if is_at_home else folder
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder):
            free = shutil.disk_usage(folder).free
    except OSError as error:
        summary = f"{name} cannot be written ({error.strerror}), so every epoch decodes anew"
        return Finding("Cache", summary, "warning", _OTHER_CACHE)
    summary, details = f"{name}, {size_text(free)} free", {"free": free}
    if is_on_network(folder):
        return Finding("Cache", f"{summary}, on a network disk", "warning", _OTHER_CACHE, details)
    if free < _LEAST_FREE_DISK:
        remedy = f"{_OTHER_CACHE} `feedline cache clear` removes old stores."
        return Finding("Cache", summary, "warning", remedy, details)
    return Finding("Cache", summary, details=details)


def check_driver() -> Iterator[Finding]:
    """NVIDIA's, if there is one."""
    program = shutil.which("nvidia-smi")
    if program is None:
        return
    query = [program, "--query-gpu=driver_version,name", "--format=csv,noheader"]
    remedy = "Install NVIDIA's driver again, or restart the machine if it was just updated."
    try:
        answer = subprocess.run(query, capture_output=True, text=True, timeout=_DRIVER_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        yield Finding("Driver", f"nvidia-smi: {first_line(error)}", "failed", remedy)
        return
    lines = (answer.stdout + answer.stderr).strip().splitlines() or ["no answer"]
    if answer.returncode:
        yield Finding("Driver", f"nvidia-smi: {lines[0]}", "failed", remedy)
        return
    details = {"gpus": lines, "torch_cuda": torch.version.cuda}
    if torch.cuda.is_available():
        version, _, _ = lines[0].partition(",")
        summary = f"{version}, with a torch for CUDA {torch.version.cuda}"
        yield Finding("Driver", summary, details=details)
    else:
        remedy = f"Training would use the CPU, because {devices.why_no_cuda()}"
        yield Finding("Driver", f"{lines[0]}, which torch does not use", "failed", remedy, details)


def check_device(device: torch.device) -> Finding:
    if device.type != "cuda":
        return Finding("Device", str(device))
    free, total = torch.cuda.mem_get_info(device)
    details = {
        "name": torch.cuda.get_device_name(device),
        "capability": torch.cuda.get_device_capability(device),
        "memory": total,
        "free": free,
        "gpus": torch.cuda.device_count(),
        "architectures": torch.cuda.get_arch_list(),
    }
    summary = f"{device}, {details['name']}, {size_text(total)}, {size_text(free)} free"
    if free < _LEAST_FREE_SHARE_OF_GPU * total:
        remedy = "Another program holds its memory. End it, or set trainer.device=cuda:N."
        return Finding("Device", summary, "warning", remedy, details)
    return Finding("Device", summary, details=details)
