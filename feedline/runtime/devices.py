"""The device, the precision and the thread count."""

import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch

from feedline.config.schema import TrainerConfig
from feedline.errors import FeedlineError
from feedline.runtime import machine

log = logging.getLogger(__name__)


def choose_device(
    asked: str, local_rank: int = 0, local_ranks: int = 1, slot: int = 0
) -> torch.device:
    """`slot` tells apart the jobs of a sweep that run side by side."""
    if asked == "auto":
        if torch.cuda.is_available():
            asked = "cuda"
        elif torch.backends.mps.is_available() and local_ranks == 1:
            asked = "mps"
        else:
            if shutil.which("nvidia-smi"):
                log.warning(f"There seems to be an NVIDIA card, but {_why_no_cuda()}")
            asked = "cpu"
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
    index = local_rank + (
        slot * local_ranks % torch.cuda.device_count()
        if asked == "cuda"
        else torch.device(asked).index
    )
    if index >= torch.cuda.device_count():
        raise FeedlineError(
            f"cuda:{index} is needed, but this machine has {torch.cuda.device_count()} GPUs. "
            "Change trainer.device, or start fewer processes."
        )
    torch.cuda.set_device(index)
    return torch.device("cuda", index)


def _why_no_cuda() -> str:
    if torch.version.cuda is None:
        return "this torch is built without CUDA. Install a CUDA build, as pytorch.org describes."
    return "torch finds no CUDA device. Check the driver with nvidia-smi, and CUDA_VISIBLE_DEVICES."


def settle(
    config: TrainerConfig, device: torch.device, ranks: int, local_ranks: int
) -> TrainerConfig:
    threads = config.threads
    if threads == "auto":
        threads = max(min(torch.get_num_threads(), machine.cores() // local_ranks), 1)
    name: Any = device.type if ranks > 1 else str(device)
    return replace(config, device=name, threads=threads)


@contextmanager
def torch_settings(config: TrainerConfig) -> Iterator[None]:
    """Torch's global switches for one run. The next run, or the caller, finds them as they were."""
    cudnn = torch.backends.cudnn
    before = torch.get_num_threads(), cudnn.benchmark, torch.are_deterministic_algorithms_enabled()
    torch.set_num_threads(int(config.threads))
    cudnn.benchmark = not config.deterministic
    if config.deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)
    try:
        yield
    except torch.OutOfMemoryError:
        raise FeedlineError(
            "The device ran out of memory. Lower loader.batch_size (trainer.accumulate keeps the "
            "samples per step) or dataset.image_size, or set trainer.precision=bf16."
        ) from None
    except Exception as error:
        if config.compile and isinstance(error, torch._dynamo.exc.BackendCompilerFailed):
            cause = str(error).strip().splitlines()[0]
            raise FeedlineError(
                f"trainer.compile failed: {cause}\nIt needs a C++ compiler and, on a GPU, Triton."
            ) from None
        raise
    finally:
        torch.set_num_threads(before[0])
        cudnn.benchmark = before[1]
        if config.deterministic:
            torch.use_deterministic_algorithms(before[2])
