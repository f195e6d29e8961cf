"""Opens what the user wants predictions for: a path in any format, or objects from Python."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from feedline.config import groups
from feedline.config.compose import compose
from feedline.config.overrides import PATH_KEY, key_of, parse
from feedline.config.schema import Config, flatten, to_plain
from feedline.data.fields.image.decoding import EXTENSIONS
from feedline.data.formats.arrays.source import Arrays
from feedline.data.formats.images.source import ImageFiles
from feedline.data.formats.objects.source import IndexedObjects
from feedline.data.formats.registry import open_sources
from feedline.data.formats.tables.infer_types import Hints
from feedline.data.formats.tables.source import table_sources
from feedline.data.source import Opened, Source
from feedline.errors import FeedlineError, suggestion
from feedline.files.listing import existing, walk
from feedline.runs.resume_config import with_settings

_MAY_BE_SET = ("dataset.", "loader.", "trainer.device", "trainer.precision", "trainer.threads")
_FIXED = ("image_size", "channels", "mean", "std", "window", "horizon", "task", "limit")


def config_for(
    trained: Config, saved: dict, inputs: Any, overrides: list[str], with_target: bool
) -> Config:
    """The run's config, pointed at the new data."""
    asked = {key_of(override): parse(override).value() for override in overrides}
    path = existing(os.fspath(inputs), "input") if isinstance(inputs, str | os.PathLike) else None
    dataset = trained.dataset
    is_images = [kind for _, kind in saved["fields"]] == ["image"]
    # That format takes plain images too, and leaves the masks beside them alone.
    reads_masks = dataset.format == "segmentation" and (
        with_target or (path and path.suffix.lower() not in (".txt", ".csv"))
    )
    choice = asked.pop("dataset", None) or (
        path and is_images and not reads_masks and _image_format(path, dataset.format)
    )
    if choice and groups.keys_of("dataset", str(choice)).get("format", choice) != dataset.format:
        other = compose([f"dataset={choice}"]).config.dataset
        dataset = replace(dataset, format=other.format, options=other.options, target=None, drop=[])
    # Files that described the training data say nothing about this.
    options = {
        key: None if PATH_KEY.fullmatch(f"dataset.{key}") else one
        for key, one in dataset.options.items()
    }
    unset: dict[str, Any] = dict.fromkeys(("val_path", "test_path", "limit"))
    dataset = replace(
        dataset, path=str(path) if path else None, options=options, on_error="fail", **unset
    )
    if not with_target:
        dataset = replace(dataset, target="none")
    # What a GPU chose may not suit this machine. What was chosen for the CPU, or as fp32, does.
    is_portable = trained.trainer.precision == "fp32" or trained.trainer.device == "cpu"
    precision: Any = "fp32" if is_portable else "auto"
    if asked.get("loader.batch_size") == "auto":
        del asked["loader.batch_size"]
    config = replace(
        trained,
        dataset=dataset,
        augment=replace(trained.augment, transform=None),
        loader=replace(trained.loader, cache="off", num_workers="auto", pin_memory=False),
        trainer=replace(
            trained.trainer,
            device="auto",
            precision=precision,
            threads="auto",
            steps_per_epoch=None,
        ),
    )
    known = [key for key in flatten(to_plain(config)) if key.startswith(_MAY_BE_SET)]
    known = [key for key in known if key.removeprefix("dataset.") not in _FIXED]
    for key in asked.keys() - known:
        raise FeedlineError(f"{key} cannot be set here.{suggestion(key, known)}")
    config = with_settings(config, asked)
    return replace(
        config,
        dataset=replace(
            config.dataset, inferred=_with_target(saved["inferred"], asked.get("dataset.target"))
        ),
    )


def _with_target(inferred: dict | None, name: Any) -> dict | None:
    """A table's saved columns, where the new file has another name for the target."""
    if not inferred or name is None or sum(one["is_target"] for one in inferred["columns"]) > 1:
        return inferred
    columns = [
        one | {"name": str(name)} if one["is_target"] else one for one in inferred["columns"]
    ]
    return inferred | {"columns": columns}


def _image_format(path: Path, trained_on: str) -> str | None:
    files = walk(path) if path.is_dir() else [str(path)]
    if any(file.lower().endswith(EXTENSIONS) for file in files):
        return "imagefolder"
    is_list = trained_on == "imagefolder" or path.suffix.lower() in (".txt", ".csv", ".manifest")
    return "mapfile" if is_list and path.is_file() else None


def open_input(inputs: Any, config: Config) -> Opened:
    dataset = replace(config.dataset, is_collated=config.loader.collate_fn is not None)
    if dataset.path is not None:
        return open_sources(dataset, use_cache=False)
    source: Source
    if isinstance(inputs, Mapping) or (getattr(inputs, "ndim", 0) == 1 and hasattr(inputs, "iloc")):
        import pandas as pd

        inputs = pd.DataFrame(
            [inputs] if np.ndim(next(iter(dict(inputs).values()))) == 0 else inputs
        )
    if hasattr(inputs, "iloc"):
        from feedline.data.formats.tables.frame import FrameTable

        if not dataset.inferred:
            raise FeedlineError(
                "This run was not trained on a table, so it cannot take a DataFrame."
            )
        source = table_sources({"train": [FrameTable(inputs)]}, dataset, Hints())["train"]
    elif isinstance(inputs, np.ndarray | torch.Tensor):
        source = Arrays({"inputs": inputs}, dataset)
    else:
        items = [inputs] if isinstance(inputs, Image.Image) else inputs
        items = list(items) if isinstance(items, Iterator) else items
        if isinstance(items, list | tuple) and all(
            isinstance(one, str | os.PathLike) for one in items
        ):
            source = ImageFiles(items, None)
        else:
            source = IndexedObjects(
                items, dataset, dataset.options.get("columns", ()) if dataset.has_target else ()
            )
    return Opened({"train": source}, "", dataset)
