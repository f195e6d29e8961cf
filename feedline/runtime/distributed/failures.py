"""Why ranks cannot reach each other, and the remedies."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager

import torch.distributed as dist

from feedline.errors import FeedlineError
from feedline.runtime.cluster import has_other_ranks
from feedline.runtime.machine import SHARED_MEMORY


class ConnectionFailure(FeedlineError):
    """The ranks cannot reach each other."""


class PeerEnded(ConnectionFailure):
    """Another rank has gone. This is a consequence, and that rank's error is the cause."""


@contextmanager
def explained_connection_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        failure = explain_connection_error(error) if has_other_ranks() else None
        if failure is None:
            raise
        raise failure from None


def explain_connection_error(error: RuntimeError) -> ConnectionFailure | None:
    """The cause and the remedy of an error from torch.distributed. None for any other error."""
    # torch may append a C++ stack trace.
    cause = str(error).partition("Exception raised from")[0].strip()
    words = cause.casefold()
    # gloo's errors are plain RuntimeErrors, so only their text tells them from others.
    if not isinstance(error, dist.DistError) and "gloo" not in words:
        return None
    signs_of_a_lost_peer = ("by peer", "by remote peer", "broken pipe", "remote process exit")
    if any(sign in words for sign in signs_of_a_lost_peer):
        return PeerEnded(f"Another rank has ended, or the network has failed: {cause}")
    if "nccl" in words:
        remedies = "".join(f"\n- {remedy}" for remedy in _nccl_remedies(words))
        return ConnectionFailure(f"NCCL cannot connect the GPUs: {cause}\nWhat to try:{remedies}")
    return ConnectionFailure(
        f"The ranks cannot reach each other: {cause}\nCheck that every machine has started, and "
        "can reach the address and the port that torchrun was given. On a machine with several "
        "networks, name the interface, as in GLOO_SOCKET_IFNAME=eth0."
    )


def _nccl_remedies(words: str) -> list[str]:
    """Those that NCCL's own words point to or, since it often names no cause, the usual ones."""
    shared_memory = (
        f"Give NCCL more shared memory{_shared_memory_text()}. Start a container with "
        "--shm-size=8g or --ipc=host; or do without, more slowly, by NCCL_SHM_DISABLE=1."
    )
    interface = "Name the network interface that joins the machines, as in NCCL_SOCKET_IFNAME=eth0."
    peer_to_peer = "Set NCCL_P2P_DISABLE=1, in case the GPUs cannot reach each other directly."
    one_gpu_each = "Give each rank a GPU of its own: check CUDA_VISIBLE_DEVICES, or start fewer."
    gpu_memory = "Leave NCCL some of the GPU's memory: lower loader.batch_size."
    remedies_by_sign = {
        "shared memory": shared_memory,
        "socket interface": interface,
        "connect to": interface,
        "peer access": peer_to_peer,
        "duplicate gpu": one_gpu_each,
        "same gpu": one_gpu_each,
        "out of memory": gpu_memory,
    }
    remedies = [remedy for sign, remedy in remedies_by_sign.items() if sign in words]
    if not remedies:
        remedies = [shared_memory, interface, peer_to_peer]
    return [*remedies, "Set NCCL_DEBUG=INFO, which makes NCCL say more."]


def _shared_memory_text() -> str:
    try:
        usage = shutil.disk_usage(SHARED_MEMORY)
    except OSError:
        return ""
    return (
        f": {SHARED_MEMORY} has {usage.total >> 20:,} MiB, of which {usage.free >> 20:,} are free"
    )
