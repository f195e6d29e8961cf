"""Running out of memory, on the device or the host: how to tell, and what to say."""

import errno
import re

import torch

from feedline.errors import FeedlineError, counted

# Only CUDA's own allocator raises OutOfMemoryError. Its libraries, and mps, raise RuntimeError.
_ON_DEVICE = re.compile(
    r"(CUDA|HIP) (driver )?error: out of memory|MPS backend out of memory|Invalid buffer size"
    r"|CU(BLAS|DNN)_STATUS_\w*ALLOC\w*_FAILED"
)
# Torch passes over each of cuDNN's kernels whose workspace does not fit, and then has none left.
_NO_KERNEL = re.compile("unable to find an engine to execute")
# These are the words of torch's allocator, of C++ and of OpenCV.
_ON_HOST = re.compile(r"DefaultCPUAllocator: |std::bad_alloc|\(-4:Insufficient memory\)")
_OTHER_REMEDIES_ON_DEVICE = (
    "A smaller model or dataset.image_size needs less, as does trainer.precision=bf16 in place of "
    "fp32. Check too that no other program holds the device's memory."
)
_OTHER_REMEDIES_ON_HOST = (
    "A smaller model, dataset.image_size or loader.num_workers needs less. "
    "On a cluster or in a container, ask for more memory."
)


def is_out_of_memory(error: BaseException) -> bool:
    return _is_on_device(error) or _is_on_host(error)


def out_of_memory(
    error: BaseException, batch_size: int | None = None, remedy: str = "Lower loader.batch_size."
) -> FeedlineError:
    """The short message for such an error. `batch_size` is None before there are batches."""
    place, other_remedies = "The device", _OTHER_REMEDIES_ON_DEVICE
    if _is_on_host(error):
        place, other_remedies = "The host", _OTHER_REMEDIES_ON_HOST
    if _says(error, _NO_KERNEL):
        other_remedies += (
            " cuDNN found no kernel, which can have other causes: try feedline doctor."
        )
    if batch_size is None:
        return FeedlineError(f"{place} ran out of memory. {other_remedies}")
    return FeedlineError(
        f"{place} ran out of memory on a batch of {counted(batch_size, 'sample')}. "
        f"{remedy} {other_remedies}"
    )


def _is_on_device(error: BaseException) -> bool:
    is_in_words = _says(error, _ON_DEVICE) or _says(error, _NO_KERNEL)
    return isinstance(error, torch.OutOfMemoryError) or is_in_words


def _is_on_host(error: BaseException) -> bool:
    is_refused_by_system = isinstance(error, OSError) and error.errno == errno.ENOMEM
    return isinstance(error, MemoryError) or is_refused_by_system or _says(error, _ON_HOST)


def _says(error: BaseException, words: re.Pattern[str]) -> bool:
    return not isinstance(error, FeedlineError) and words.search(str(error)) is not None
