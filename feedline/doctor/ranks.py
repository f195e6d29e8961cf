"""Trains for a few steps in several processes. On GPUs, that tries NCCL."""

import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import torch

from feedline.doctor.finding import Finding

# All ranks import torch at once, and NCCL connects each pair of GPUs.
_SECONDS_TO_START, _SECONDS_FOR_EACH_RANK = 30, 5
_REPORTED_LINES = 20
_REMEDY_FOR_A_HANG = (
    "GPUs that cannot reach each other directly hang like this: try NCCL_P2P_DISABLE=1. "
    "NCCL_DEBUG=INFO shows where it stops."
)


def check_ranks(device: torch.device, count: int) -> Finding:
    """It is a command of its own, since a collective that hangs can only be killed."""
    subject = f"{count} processes on {device.type}"
    most_seconds = _SECONDS_TO_START + count * _SECONDS_FOR_EACH_RANK
    with tempfile.TemporaryDirectory(prefix="feedline-doctor-") as folder:
        settings = ["dataset=csv", "model=mlp", "trainer.max_steps=4", "loader.cache=off"]
        settings += [f"trainer.device={device.type}", f"trainer.devices={count}"]
        log_path = Path(folder, "errors.txt")
        with log_path.open("wb") as log_file:
            command = [sys.executable, "-m", "feedline", "train", *settings]
            process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=log_file, cwd=folder)
            status = _status_within(most_seconds, process)
        errors = log_path.read_text("utf-8", "replace").strip()
    details = {"ranks": count, "errors": errors.splitlines()[-_REPORTED_LINES:]}
    if status is None:
        summary = f"{subject} do not end in {most_seconds} seconds"
        return Finding("Ranks", summary, "failed", _REMEDY_FOR_A_HANG, details)
    if status:
        # The command's last message has the cause and the remedy.
        message = f"\n{errors}".rpartition("\nError: ")[2].strip()
        return Finding("Ranks", f"{subject} fail", "failed", message, details)
    return Finding("Ranks", f"{subject} train together", details=details)


def _status_within(seconds: float, process: psutil.Popen) -> int | None:
    try:
        return process.wait(seconds)
    except psutil.TimeoutExpired:
        return None
    finally:
        if process.is_running():
            _kill_with_children(process)


def _kill_with_children(process: psutil.Popen) -> None:
    family = [process, *process.children(recursive=True)]
    for member in family:
        with suppress(psutil.NoSuchProcess):
            member.kill()
    psutil.wait_procs(family, timeout=5)
