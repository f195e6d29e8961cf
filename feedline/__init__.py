"""Point it at your data and get a trained model.

The names here are the whole public API. They are imported on first use, so that `--help` and a
mistyped key never wait for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from feedline.api import load, load_run, train
    from feedline.config.schema import DatasetConfig
    from feedline.data.formats.arrays.source import Arrays
    from feedline.data.formats.images.source import ImageFiles
    from feedline.data.loading.collate import pad_collate
    from feedline.data.source import Field, IndexedSource, StreamedSource
    from feedline.data.spec import DataSpec
    from feedline.errors import DamagedSample, FeedlineError
    from feedline.files.listing import list_files
    from feedline.files.reading import read_file
    from feedline.nn.features import Features

_HOMES = {
    "Arrays": "data.formats.arrays.source",
    "DamagedSample": "errors",
    "DataSpec": "data.spec",
    "DatasetConfig": "config.schema",
    "Features": "nn.features",
    "FeedlineError": "errors",
    "Field": "data.source",
    "ImageFiles": "data.formats.images.source",
    "IndexedSource": "data.source",
    "StreamedSource": "data.source",
    "list_files": "files.listing",
    "load": "api",
    "load_run": "api",
    "pad_collate": "data.loading.collate",
    "read_file": "files.reading",
    "train": "api",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'feedline' has no attribute {name!r}")
    return getattr(import_module(f"feedline.{_HOMES[name]}"), name)
