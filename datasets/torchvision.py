"""Any of torchvision's classification datasets, by name."""

import inspect
from dataclasses import replace
from pathlib import Path
from typing import Any

from torchvision import datasets

from feedline import DatasetConfig, FeedlineError
from feedline.data.formats.objects.source import IndexedObjects
from feedline.errors import listing, suggestion

# What the constructors call each part, in the order to try.
_SPLITS = {"train": ("train", "trainval"), "val": ("val", "valid"), "test": ("test",)}


def sources(
    config: DatasetConfig, *, name: str | None, download: bool, **arguments: Any
) -> dict[str, IndexedObjects]:
    known = {one.casefold(): one for one in datasets.__all__ if one[0].isupper()}
    if name is None or name.casefold() not in known:
        hint = suggestion(name or "", known.values()) or " For example: dataset.name=CIFAR10"
        raise FeedlineError(f"dataset.name={name} is no dataset of torchvision.{hint}")
    if config.path is None:
        raise FeedlineError(
            f"dataset.path is not set. Name the folder that {name} is in, or goes to."
        )
    make = getattr(datasets, known[name.casefold()])
    accepted = inspect.signature(make).parameters
    if "download" in accepted or "kwargs" in accepted:
        arguments["download"] = download
    choices: dict[str, list[dict[str, Any]]] = {"train": [{}]}
    if "train" in accepted or issubclass(make, datasets.MNIST):
        choices = {"train": [{"train": True}], "test": [{"train": False}]}
    elif "split" in accepted and "split" not in arguments:
        choices = {part: [{"split": one} for one in names] for part, names in _SPLITS.items()}
    found, failure = {}, None
    for part, options in choices.items():
        for option in options:
            try:
                dataset = make(str(Path(config.path).expanduser()), **option, **arguments)
            except (ValueError, RuntimeError, OSError, TypeError, ImportError) as error:
                failure = failure or error
                continue
            if hasattr(dataset, "attr_names"):
                _choose_attribute(dataset, config)
            found[part] = IndexedObjects(dataset, _without_target_name(config), ["image", "label"])
            found[part].runs_user_code = False
            break
        if "train" not in found:
            remedy = "" if download else " dataset.download=true fetches it."
            why = str(failure).partition(" You can use")[0].rstrip(".")
            raise FeedlineError(f"torchvision cannot open {name} in {config.path}: {why}.{remedy}")
    return found


def _without_target_name(config: DatasetConfig) -> DatasetConfig:
    return replace(config, target=None) if config.has_target else config


def _choose_attribute(celeba: Any, config: DatasetConfig) -> None:
    """CelebA has 40 attributes for each face, of which one is learnt."""
    names = [name for name in celeba.attr_names if name]
    if celeba.target_type != ["attr"] or not config.has_target:
        return
    if config.target not in names:
        raise FeedlineError(f"Choose an attribute with dataset.target: {listing(names, 40)}.")
    celeba.attr = celeba.attr[:, names.index(config.target)].unsqueeze(1)
    celeba.targets = celeba.attr[:, 0]
