"""Loading files of tensors and arrays, without unpickling anything else."""

import errno
import math
import os
import pickle
import re
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from safetensors.torch import load_file

from feedline.data.formats.arrays.sparse import is_sparse
from feedline.data.formats.infer.values import as_array, check_lists
from feedline.errors import DamagedSample, FeedlineError
from feedline.files.reading import check_unpacked_size, read_file, retrying
from feedline.files.system import file_size, local_path, open_binary
from feedline.runtime.activity import announce

_MOST_ARRAYS = 100_000
#: The default of `dataset.max_record_bytes`.
ALWAYS_UNPACKED = 2**28
_DEFLATE_BEST_RATIO = 1032
_ZIP_MAGIC = b"PK\x03\x04"
# The name of an archive's first member begins at byte 30.
_SIGNATURES = {
    ".npy": re.compile(rb"\x93NUMPY"),
    ".pt": re.compile(rb"(?s)PK\x03\x04.{26}[^/]*/data\.pkl|\x80\x02\x8a\x0al\xfc\x9cF"),
    ".npz": re.compile(rb"(?s)PK\x03\x04.{26}[^/\0]*\.npy"),
    # A MindRecord file begins alike, but its first value is no object.
    ".safetensors": re.compile(rb'(?s).{4}\0{4}\{"(?![a-z]\w*": ?[^{ ])'),
}
_SIGNATURE_BYTES = 512
#: Torch 2.16 says this of a file that torch 2.14 still reads.
_OLD_FORMAT_REFUSAL = "not in the zipfile format"
_SAFETENSORS_LENGTH_BYTES = 8
_MOST_SAFETENSORS_HEADER_BYTES = 2**22
_SCIPY_MEMBERS = {"format", "shape", "data"}
#: A sparse matrix takes this much for each row, even an empty one.
_SPARSE_ROW_BYTES = 8
#: About what NumPy needs for each value while it makes an array of nested lists.
_LISTED_VALUE_BYTES = 64
# torch says so for every sparse tensor that it loads, and the user can do nothing about it.
warnings.filterwarnings("ignore", "Validating sparse tensor invariants")


def load_arrays(
    path: Path, *, max_bytes: int = ALWAYS_UNPACKED, keep_sparse: bool = False
) -> dict[str, Any]:
    """A file's arrays by name. A lone one is named like the file, and a tuple's by position.

    `max_bytes` is `dataset.max_record_bytes`, to which even the smallest file may unpack. With
    `keep_sparse`, a sparse matrix or tensor stays one, which `Arrays` takes.
    """
    announce(str(path))
    try:
        named = _by_name(retrying(lambda: _load(path, max_bytes), str(path)), path, max_bytes)
        size = sum(_bytes_when_read(value, keep_sparse) for value in named.values())
        check_unpacked_size(path, size, max_bytes)
        return {
            name: value if keep_sparse and is_sparse(value) else _dense(value, path)
            for name, value in named.items()
        }
    except FeedlineError:
        raise
    except pickle.UnpicklingError as error:
        if _OLD_FORMAT_REFUSAL in str(error):
            raise DamagedSample(
                f"{path} has the format of PyTorch before 1.6, which this PyTorch cannot read "
                "safely. If you trust the file, load it with weights_only=False and save it again."
            ) from None
        raise DamagedSample(
            f"{path} is damaged, or holds objects other than tensors, which are never unpickled. "
            "Save tensors: alone, in a tuple or in a dict."
        ) from None
    except Exception as error:
        # Between them, the libraries raise nearly every kind of error for a damaged file.
        reason = str(error).split(". ")[0].partition("\n")[0][:200] or "it ends too early"
        raise DamagedSample(
            f"{path} cannot be read as a {path.suffix or 'NumPy'} file: {reason}."
        ) from None


def _by_name(content: object, path: Path, max_bytes: int) -> dict[str, Any]:
    if isinstance(content, tuple | list):
        _check_count(len(content), path)
        content = dict(enumerate(content))
    named = content if isinstance(content, Mapping) else {path.stem: content}
    _check_count(len(named), path)
    listed_values = check_lists(list(named.values()), str(path))
    check_unpacked_size(path, _LISTED_VALUE_BYTES * listed_values, max_bytes)
    for value in named.values():
        if isinstance(value, torch.Tensor) and is_sparse(value):
            _check_indices(value)
    return {str(name): value for name, value in named.items()}


def _check_count(count: int, path: Path) -> None:
    if count > _MOST_ARRAYS:
        raise DamagedSample(f"{path} holds more than {_MOST_ARRAYS:,} arrays. Stack them into one.")


def _check_indices(tensor: torch.Tensor) -> None:
    """Some versions of torch load any indices, and later write wherever those point."""
    if tensor.layout == torch.sparse_coo:
        indices, values = tensor._indices(), tensor._values()
        torch.sparse_coo_tensor(indices, values, tensor.shape, check_invariants=True)
        return
    if tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        starts, places = tensor.crow_indices(), tensor.col_indices()
    else:
        starts, places = tensor.ccol_indices(), tensor.row_indices()
    torch.sparse_compressed_tensor(
        starts, places, tensor.values(), tensor.shape, layout=tensor.layout, check_invariants=True
    )


def _bytes_when_read(value: Any, keep_sparse: bool) -> int:
    """A tensor that is sparse, or expanded, can be far larger than its file."""
    if isinstance(value, list | tuple):
        return sum(_bytes_when_read(item, keep_sparse=False) for item in value)
    if not hasattr(value, "shape"):
        return 0
    if keep_sparse and is_sparse(value):
        return _SPARSE_ROW_BYTES * value.shape[0]
    return math.prod(value.shape) * value.dtype.itemsize


def _dense(value: object, path: Path) -> np.ndarray:
    try:
        return np.asarray(as_array(value))
    except ValueError:
        raise DamagedSample(f"{path} holds a list whose items differ in shape.") from None


def kind_by_signature(path: Path) -> str | None:
    """The usual suffix of a file that begins as this one does."""
    start = read_file(path, 0, _SIGNATURE_BYTES)
    return next((suffix for suffix, mark in _SIGNATURES.items() if mark.match(start)), None)


def _load(path: Path, max_bytes: int) -> object:
    suffix = path.suffix.lower()
    if suffix not in _SIGNATURES and suffix != ".pth":
        suffix = kind_by_signature(path) or suffix
    try:
        if suffix == ".safetensors":
            return _load_safetensors(path)
        if suffix in (".pt", ".pth"):
            return _load_torch(path, max_bytes)
        return _load_numpy(path, max_bytes)
    except OSError as error:
        # Such an error is no failure of the disk, which would be waited out.
        if error.errno not in (None, errno.EINVAL, errno.EOVERFLOW):
            raise
        raise EOFError from None  # A library seeks before the start of a file that is cut.


def _load_safetensors(path: Path) -> dict[str, torch.Tensor]:
    with open_binary(path) as file:
        header_bytes = int.from_bytes(file.read(_SAFETENSORS_LENGTH_BYTES), "little")
    if _MOST_SAFETENSORS_HEADER_BYTES < header_bytes < file_size(path):
        raise DamagedSample(
            f"{path} has a header of more than {_MOST_SAFETENSORS_HEADER_BYTES:,} bytes."
        )
    return load_file(local_path(path))


def _load_torch(path: Path, max_bytes: int) -> object:
    with open_binary(path) as file:
        # Most files with one sample are too small to unpack to much, and are spared the look.
        may_be_too_large = file.seek(0, os.SEEK_END) * _DEFLATE_BEST_RATIO > max_bytes
        if may_be_too_large and _is_zip(file):
            with zipfile.ZipFile(file) as archive:
                _check_archive(archive, path, max_bytes)
        file.seek(0)
        return torch.load(file, map_location="cpu", weights_only=True)


def _is_zip(file: BinaryIO) -> bool:
    file.seek(0)
    return file.read(len(_ZIP_MAGIC)) == _ZIP_MAGIC


def _load_numpy(path: Path, max_bytes: int) -> object:
    # Mapping checks the shape in the header against the file's size, and takes no memory.
    content = np.load(local_path(path), mmap_mode="r", allow_pickle=False)
    if isinstance(content, np.ndarray):
        return content
    with content as archive:
        _check_archive(archive.zip, path, max_bytes)
        if set(archive.files) >= _SCIPY_MEMBERS and archive["format"].ndim == 0:
            return _load_scipy(path)
        return dict(archive)


def _check_archive(archive: zipfile.ZipFile, path: Path, max_bytes: int) -> None:
    members = archive.infolist()
    _check_count(len(members), path)
    # Python unpacks the other methods without regard to the size that the archive states.
    if {member.compress_type for member in members} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
        raise DamagedSample(f"{path} is not packed as NumPy or torch would. Save it with those.")
    check_unpacked_size(path, sum(member.file_size for member in members), max_bytes)


def _load_scipy(path: Path) -> object:
    try:
        from scipy import sparse
    except ImportError:
        raise FeedlineError(
            f"{path} is a SciPy sparse matrix. To read it: pip install scipy"
        ) from None
    matrix = sparse.load_npz(local_path(path))
    # The compressed formats take their indices on trust.
    if hasattr(matrix, "check_format"):
        matrix.check_format(full_check=True)
    return matrix
