"""Loading files of tensors and arrays, without unpickling anything else."""

import errno
import pickle
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from feedline.data.formats.infer.values import as_array
from feedline.errors import DamagedSample
from feedline.files.local import local_path, open_binary
from feedline.files.reading import retrying
from feedline.runtime.activity import announce

# Between them, the three libraries raise all of these for a damaged file.
_DAMAGE_ERRORS = (
    ValueError,
    EOFError,
    RuntimeError,
    KeyError,
    IndexError,
    MemoryError,
    SyntaxError,
    zipfile.BadZipFile,
    zlib.error,
    SafetensorError,
)


def load_arrays(path: Path) -> dict[str, np.ndarray]:
    """A file's arrays by name. A lone one is named like the file, and a tuple's by position."""
    announce(str(path))
    try:
        content = retrying(lambda: _load(path), str(path))
    except pickle.UnpicklingError:
        raise DamagedSample(
            f"{path} is damaged, or holds objects other than tensors, which are never unpickled. "
            "Save tensors: alone, in a tuple or in a dict."
        ) from None
    except _DAMAGE_ERRORS as error:
        reason = str(error).split(". ")[0] or "it ends too early"
        raise DamagedSample(f"{path} cannot be read as a {path.suffix} file: {reason}.") from None
    if isinstance(content, tuple | list):
        content = dict(enumerate(content))
    named = content if isinstance(content, Mapping) else {path.stem: content}
    try:
        return {str(name): np.asarray(as_array(value)) for name, value in named.items()}
    except ValueError:
        raise DamagedSample(f"{path} holds a list whose items differ in shape.") from None


def _load(path: Path) -> object:
    suffix = path.suffix.lower()
    if suffix == ".safetensors":
        return load_file(local_path(path))
    if suffix in (".pt", ".pth"):
        return _load_torch(path)
    return _load_numpy(path)


def _load_torch(path: Path) -> object:
    with open_binary(path) as file:
        try:
            return torch.load(file, map_location="cpu", weights_only=True)
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
            raise EOFError from None  # torch seeks before the start of a file that is cut.


def _load_numpy(path: Path) -> np.ndarray | dict[str, np.ndarray]:
    # Mapping checks the shape in the header against the file's size, and takes no memory.
    content = np.load(local_path(path), mmap_mode="r", allow_pickle=False)
    if isinstance(content, np.ndarray):
        return content
    with content as archive:
        return dict(archive)
