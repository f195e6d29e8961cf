"""Any of torchvision's datasets for classification or detection, by name."""

import inspect
from dataclasses import replace
from pathlib import Path
from typing import Any

from torchvision import datasets

from feedline import DatasetConfig, FeedlineError, listing, suggestion
from feedline.data.formats import IndexedObjects, is_file, local_path

# What the constructors call each part, in the order to try.
_SPLIT_NAMES = {"train": ("train", "trainval"), "val": ("val", "valid"), "test": ("test",)}
# A constructor raises one of these for a split that it lacks, or for files that are missing.
_OPENING_ERRORS = (ValueError, RuntimeError, OSError, TypeError, ImportError)
Keywords = dict[str, Any]


def reads_archive(path: Path) -> bool:
    """torchvision wants the folder above the one that its archives hold."""
    return True


def sources(
    config: DatasetConfig, *, name: str | None, download: bool, **arguments: Any
) -> dict[str, IndexedObjects]:
    dataset_class = _find_class(name)
    if config.path is None:
        raise FeedlineError(
            f"dataset.path is not set. Name the folder that {name} is in, or goes to."
        )
    path = Path(config.path).expanduser()
    root = local_path(f"{path}@" if is_file(path) else path)  # That is an archive's top.
    parameters = inspect.signature(dataset_class).parameters
    if "download" in parameters or "kwargs" in parameters:
        arguments["download"] = download
    parts = {}
    for part, attempts in _attempts_by_part(dataset_class, arguments).items():
        errors = []
        for keywords in attempts:
            try:
                dataset = dataset_class(root, **keywords, **arguments)
            except _OPENING_ERRORS as error:
                errors.append(error)
            else:
                parts[part] = _source(dataset, config)
                break
        if "train" not in parts:
            # torchvision's own remedy names a Python argument, and not the setting.
            reason = str(errors[0]).partition(" You can use")[0].rstrip(".")
            remedy = "" if download else " dataset.download=true fetches it."
            raise FeedlineError(
                f"torchvision cannot open {name} in {config.path}: {reason}.{remedy}"
            )
    return parts


def _find_class(name: str | None) -> type:
    class_names = {export.casefold(): export for export in datasets.__all__ if export[0].isupper()}
    if name is None or name.casefold() not in class_names:
        hint = suggestion(name or "", class_names.values()) or " For example: dataset.name=CIFAR10"
        raise FeedlineError(f"dataset.name={name} is no dataset of torchvision.{hint}")
    return getattr(datasets, class_names[name.casefold()])


def _attempts_by_part(dataset_class: type, arguments: Keywords) -> dict[str, list[Keywords]]:
    """For each part, the keywords that may select it."""
    parameters = inspect.signature(dataset_class).parameters
    if "train" in parameters or issubclass(dataset_class, datasets.MNIST):
        return {"train": [{"train": True}], "test": [{"train": False}]}
    if issubclass(dataset_class, datasets.VOCDetection) and "image_set" not in arguments:
        return {part: [{"image_set": part}] for part in _SPLIT_NAMES}
    if "split" in parameters and "split" not in arguments:
        return {part: [{"split": name} for name in names] for part, names in _SPLIT_NAMES.items()}
    return {"train": [{}]}


def _source(dataset: datasets.VisionDataset, config: DatasetConfig) -> IndexedObjects:
    if type(dataset) in (datasets.CocoDetection, datasets.VOCDetection):
        return IndexedObjects(_with_boxes(dataset), config, runs_user_code=False)
    if hasattr(dataset, "attr_names"):
        _choose_attribute(dataset, config)
    if config.has_target:
        # Here dataset.target names an attribute of CelebA. The target's field is always the label.
        config = replace(config, target=None)
    return IndexedObjects(dataset, config, ["image", "label"], runs_user_code=False)


def _with_boxes(dataset: datasets.VisionDataset) -> datasets.VisionDataset:
    crowds = "iscrowd" if isinstance(dataset, datasets.CocoDetection) else "annotation"
    return datasets.wrap_dataset_for_transforms_v2(dataset, ["boxes", "labels", crowds])


def _choose_attribute(celeba: datasets.CelebA, config: DatasetConfig) -> None:
    """CelebA has 40 attributes for each face, of which one is learnt."""
    if celeba.target_type != ["attr"] or not config.has_target:
        return
    names = [name for name in celeba.attr_names if name]
    if config.target not in names:
        raise FeedlineError(f"Choose an attribute with dataset.target: {listing(names, 40)}.")
    celeba.attr = celeba.attr[:, names.index(config.target)].unsqueeze(1)
    celeba.targets = celeba.attr[:, 0]
