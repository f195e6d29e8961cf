"""Loading files of tensors and arrays, without unpickling anything else."""

import errno
import pickle
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from feedline.data.formats.infer_fields import as_array
from feedline.errors import DamagedSample
from feedline.files.reading import retrying
from feedline.runtime.activity import announce

SUFFIXES = (".npy", ".npz", ".pt", ".pth", ".safetensors")
_DAMAGE = (ValueError, EOFError, RuntimeError, KeyError, IndexError, MemoryError, SyntaxError)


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
    except (*_DAMAGE, zipfile.BadZipFile, zlib.error, SafetensorError) as error:
        why = str(error).split(". ")[0] or "it ends too early"
        raise DamagedSample(f"{path} cannot be read as a {path.suffix} file: {why}.") from None
    if isinstance(content, tuple | list):
        content = dict(enumerate(content))
    named = content if isinstance(content, Mapping) else {path.stem: content}
    try:
        return {str(name): np.asarray(as_array(value)) for name, value in named.items()}
    except ValueError:
        raise DamagedSample(f"{path} holds a list whose items differ in shape.") from None


def _load(path: Path) -> Any:
    suffix = path.suffix.lower()
    if suffix == ".safetensors":
        return load_file(path)
    if suffix in (".pt", ".pth"):
        with path.open("rb") as file:
            try:
                return torch.load(file, map_location="cpu", weights_only=True)
            except OSError as error:
                if error.errno != errno.EINVAL:
                    raise
                raise EOFError from None  # torch seeks before the start of a file that is cut.
    # Mapping checks the shape in the header against the file's size, and takes no memory.
    content = np.load(path, mmap_mode="r", allow_pickle=False)
    if isinstance(content, np.ndarray):
        return content
    with content:
        return dict(content)
