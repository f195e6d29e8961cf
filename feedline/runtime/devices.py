"""The device, the thread count, and torch's global switches."""

import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from feedline.errors import FeedlineError
from feedline.runtime import machine

log = logging.getLogger(__name__)


def choose_device(
    asked: str, local_rank: int = 0, local_ranks: int = 1, slot: int = 0
) -> torch.device:
    """`slot` tells apart the jobs of a sweep that run side by side."""
    if asked == "auto":
        asked = _best_device_type(local_ranks)
    if asked == "mps" and not torch.backends.mps.is_available():
        raise FeedlineError(
            "trainer.device=mps needs a Mac with Apple silicon. Use trainer.device=cpu."
        )
    if not asked.startswith("cuda"):
        return torch.device(asked)
    if not torch.cuda.is_available():
        raise FeedlineError(
            f"trainer.device={asked}, but {_why_no_cuda()} Or use trainer.device=cpu."
        )
    gpus = torch.cuda.device_count()
    first_index = slot * local_ranks % gpus if asked == "cuda" else torch.device(asked).index
    index = first_index + local_rank
    if index >= gpus:
        raise FeedlineError(
            f"cuda:{index} is needed, but this machine has {gpus} GPUs. "
            "Change trainer.device, or start fewer processes."
        )
    torch.cuda.set_device(index)
    return torch.device("cuda", index)


def _best_device_type(local_ranks: int) -> str:
    if torch.cuda.is_available():
        return "cuda"
    if torch.backends.mps.is_available() and local_ranks == 1:
        return "mps"
    if shutil.which("nvidia-smi"):
        log.warning(f"There seems to be an NVIDIA card, but {_why_no_cuda()}")
    return "cpu"


def _why_no_cuda() -> str:
    if torch.version.cuda is None:
        return "this torch is built without CUDA. Install a CUDA build, as pytorch.org describes."
    return "torch finds no CUDA device. Check the driver with nvidia-smi, and CUDA_VISIBLE_DEVICES."


def choose_threads(asked: int | str, processes: int = 1) -> int:
    """`processes` share the machine's cores."""
    if asked != "auto":
        return int(asked)
    return max(min(torch.get_num_threads(), machine.cores() // processes), 1)


@contextmanager
def torch_settings(threads: int, deterministic: bool) -> Iterator[None]:
    """Torch's global switches for one run. The next run, or the caller, finds them as they were."""
    cudnn = torch.backends.cudnn
    threads_before, benchmark_before = torch.get_num_threads(), cudnn.benchmark
    deterministic_before = torch.are_deterministic_algorithms_enabled()
    torch.set_num_threads(threads)
    cudnn.benchmark = not deterministic
    if deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.set_num_threads(threads_before)
        cudnn.benchmark = benchmark_before
        if deterministic:
            torch.use_deterministic_algorithms(deterministic_before)


@contextmanager
def explained_torch_errors(*, compiles: bool = False) -> Iterator[None]:
    """Turns the failures that a setting can mend into messages that name it."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise FeedlineError(
            "The device ran out of memory. Lower loader.batch_size (trainer.accumulate keeps the "
            "samples per step) or dataset.image_size, or set trainer.precision=bf16."
        ) from None
    except Exception as error:
        # torch._dynamo takes seconds to import, so it is looked at only if it was used.
        if compiles and isinstance(error, torch._dynamo.exc.BackendCompilerFailed):
            cause = str(error).strip().splitlines()[0]
            raise FeedlineError(
                f"trainer.compile failed: {cause}\nIt needs a C++ compiler and, on a GPU, Triton."
            ) from None
        raise
