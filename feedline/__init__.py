"""Point it at your data and get a trained model.

The names here are the whole public API. They are imported on first use, so that `--help` and a
mistyped key never wait for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from feedline.api import load, train
    from feedline.config.schema import DatasetConfig
    from feedline.data.collate import pad_collate
    from feedline.data.source import Field, IndexedSource, StreamedSource
    from feedline.data.spec import DataSpec
    from feedline.errors import DamagedSample, FeedlineError

__all__ = [
    "DamagedSample",
    "DataSpec",
    "DatasetConfig",
    "FeedlineError",
    "Field",
    "IndexedSource",
    "StreamedSource",
    "load",
    "pad_collate",
    "train",
]

_HOMES = {
    "DamagedSample": "errors",
    "DataSpec": "data.spec",
    "DatasetConfig": "config.schema",
    "FeedlineError": "errors",
    "Field": "data.source",
    "IndexedSource": "data.source",
    "StreamedSource": "data.source",
    "load": "api",
    "pad_collate": "data.collate",
    "train": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'feedline' has no attribute {name!r}")
    return getattr(import_module(f"feedline.{_HOMES[name]}"), name)
