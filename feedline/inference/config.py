"""A trained run's config, pointed at new data."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from feedline.config import groups
from feedline.config.compose import compose
from feedline.config.overrides import key_of, parse
from feedline.config.schema import Config, DatasetConfig, TrainerConfig
from feedline.config.traits import is_path_key, may_be_set_for_inference
from feedline.data.fields.image.decoding import EXTENSIONS
from feedline.data.fields.registry import codec_for
from feedline.data.formats.tables.columns.saved import with_target_named
from feedline.data.loading.context import SavedData
from feedline.errors import FeedlineError, suggestion
from feedline.files.listing import existing_path, walk
from feedline.files.local import is_file, is_folder
from feedline.runs.resume_config import flat_settings, with_settings

_LIST_SUFFIXES = (".txt", ".csv")
#: These take plain images too, and leave the targets that lie beside them alone.
_FORMATS_FOR_UNLABELLED_IMAGES = ("segmentation",)


def inference_config(
    trained: Config, saved: SavedData, inputs: Any, overrides: list[str], *, with_target: bool
) -> Config:
    """`inputs` is a path or, for objects from Python, anything else."""
    asked = {key_of(override): parse(override).value() for override in overrides}
    path = (
        existing_path(os.fspath(inputs), "input") if isinstance(inputs, str | os.PathLike) else None
    )
    format_choice = asked.pop("dataset", None)
    if not format_choice and path and _takes_one_image(saved):
        format_choice = _image_format(path, trained.dataset.format, with_target)
    dataset = _with_format(trained.dataset, format_choice) if format_choice else trained.dataset
    config = replace(
        trained,
        dataset=dataset,
        augment=replace(trained.augment, transform=None),
        loader=replace(trained.loader, cache="off", num_workers="auto", pin_memory=False),
        trainer=_for_this_machine(trained.trainer),
    )
    config = with_settings(config, _pointing_at(path, config, with_target), check=False)
    if asked.get("loader.batch_size") == "auto":
        del asked["loader.batch_size"]
    _check_keys(asked, config)
    config = with_settings(config, asked)
    inferred = with_target_named(saved.inferred, asked.get("dataset.target"))
    return replace(config, dataset=replace(config.dataset, inferred=inferred))


def _takes_one_image(saved: SavedData) -> bool:
    return len(saved.fields) == 1 and codec_for(saved.fields[0].kind).has_pixels


def _image_format(path: Path, trained_on: str, with_target: bool) -> str | None:
    """The format that reads the images at this path. None keeps the run's own."""
    suffix = path.suffix.lower()
    if trained_on in _FORMATS_FOR_UNLABELLED_IMAGES and (
        with_target or suffix not in _LIST_SUFFIXES
    ):
        return None
    files = walk(path) if is_folder(path) else [str(path)]
    if any(file.lower().endswith(EXTENSIONS) for file in files):
        return "imagefolder"
    may_be_list = trained_on == "imagefolder" or suffix in (*_LIST_SUFFIXES, ".manifest")
    return "mapfile" if may_be_list and is_file(path) else None


def _with_format(dataset: DatasetConfig, choice: object) -> DatasetConfig:
    if groups.keys_of("dataset", str(choice)).get("format", choice) == dataset.format:
        return dataset
    other = compose([f"dataset={choice}"]).config.dataset
    return replace(dataset, format=other.format, options=other.options, target=None, drop=[])


def _pointing_at(path: Path | None, config: Config, with_target: bool) -> dict[str, Any]:
    # Files that described the training data say nothing about the new data.
    dataset_keys = [key for key in flat_settings(config) if key.startswith("dataset.")]
    settings: dict[str, Any] = {key: None for key in dataset_keys if is_path_key(key, config)}
    settings["dataset.path"] = str(path) if path else None
    settings |= {"dataset.limit": None, "dataset.on_error": "fail"}
    if not with_target:
        settings["dataset.target"] = "none"
    return settings


def _for_this_machine(trainer: TrainerConfig) -> TrainerConfig:
    # What a GPU chose may not suit this machine. What was chosen for the CPU, or as fp32, does.
    is_portable = trainer.precision == "fp32" or trainer.device == "cpu"
    return replace(
        trainer,
        device="auto",
        precision="fp32" if is_portable else "auto",
        threads="auto",
        steps_per_epoch=None,
    )


def _check_keys(asked: dict[str, Any], config: Config) -> None:
    allowed = [key for key in flat_settings(config) if may_be_set_for_inference(key, config)]
    for key in asked:
        if key not in allowed:
            raise FeedlineError(f"{key} cannot be set here.{suggestion(key, allowed)}")
