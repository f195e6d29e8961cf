"""Point it at your data and get a trained model.

The names here, in `feedline.data.formats`, `feedline.nn` and `feedline.sklearn` are the whole
public API. These are imported on first use, so that `--help` and a mistyped key never wait for
torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from feedline.api import load, load_run, train
    from feedline.config.schema import Auto, Count, DatasetConfig, Share
    from feedline.data.columns.ragged import Ragged
    from feedline.data.fields.base import FieldCodec, ModelInput
    from feedline.data.formats.arrays.source import Arrays
    from feedline.data.formats.images.source import ImageFiles
    from feedline.data.loading.collate import pad_collate
    from feedline.data.source import Field, IndexedSource, StreamedSource
    from feedline.data.spec import DataSpec, ForecastSpec, InputSpec
    from feedline.data.targets.base import TargetCodec
    from feedline.data.targets.classes import ClassTarget
    from feedline.data.targets.ragged import RaggedTarget
    from feedline.errors import DamagedSample, FeedlineError, counted, listing, suggestion
    from feedline.files.listing import list_files
    from feedline.files.reading import read_file
    from feedline.nn.features import Features
    from feedline.plugins.references import call_factory, resolve_reference
    from feedline.tasks.base import Baseline, Task, TaskMetric

_HOMES = {
    "Arrays": "data.formats.arrays.source",
    "Auto": "config.schema",
    "Baseline": "tasks.base",
    "ClassTarget": "data.targets.classes",
    "Count": "config.schema",
    "DamagedSample": "errors",
    "DataSpec": "data.spec",
    "DatasetConfig": "config.schema",
    "Features": "nn.features",
    "FeedlineError": "errors",
    "Field": "data.source",
    "FieldCodec": "data.fields.base",
    "ForecastSpec": "data.spec",
    "ImageFiles": "data.formats.images.source",
    "IndexedSource": "data.source",
    "InputSpec": "data.spec",
    "ModelInput": "data.fields.base",
    "Ragged": "data.columns.ragged",
    "RaggedTarget": "data.targets.ragged",
    "Share": "config.schema",
    "StreamedSource": "data.source",
    "TargetCodec": "data.targets.base",
    "Task": "tasks.base",
    "TaskMetric": "tasks.base",
    "call_factory": "plugins.references",
    "counted": "errors",
    "list_files": "files.listing",
    "listing": "errors",
    "load": "api",
    "load_run": "api",
    "pad_collate": "data.loading.collate",
    "read_file": "files.reading",
    "resolve_reference": "plugins.references",
    "suggestion": "errors",
    "train": "api",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "sklearn":
        return import_module("feedline.sklearn")
    if name not in _HOMES:
        raise AttributeError(f"module 'feedline' has no attribute {name!r}")
    return getattr(import_module(f"feedline.{_HOMES[name]}"), name)
