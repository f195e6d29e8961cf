"""What a dataset says about itself without giving a sample: its labels and its classes."""

from typing import Any

import numpy as np
from torch.utils.data import ConcatDataset, Subset

from feedline.data.formats.infer.values import as_array
from feedline.errors import FeedlineError, listing


def listed_targets(dataset: Any, name: str) -> np.ndarray | None:
    """Every sample's label, from `.targets` or from the column `name`. None if neither has them."""
    if isinstance(dataset, Subset):
        all_targets = listed_targets(dataset.dataset, name)
        return None if all_targets is None else all_targets[np.asarray(dataset.indices)]
    if isinstance(dataset, ConcatDataset):
        return _joined_targets(dataset, name)
    try:
        column = listed_column(dataset, name)
        targets = np.asarray(as_array(dataset.targets if column is None else column))
    except (AttributeError, ValueError, KeyError):
        return None
    return targets if targets.ndim == 1 and not targets.dtype.hasobject else None


def listed_column(dataset: Any, name: str) -> list[Any] | None:
    """A Hugging Face dataset gives a column without decoding the others."""
    is_column = name in (getattr(dataset, "column_names", None) or ())
    return [as_array(value) for value in dataset[name]] if is_column else None


def class_names(dataset: object) -> list[str]:
    """The names of the integer labels; none if the dataset does not say."""
    if isinstance(dataset, Subset):
        return class_names(dataset.dataset)
    if isinstance(dataset, ConcatDataset):
        return _joined_class_names(dataset)
    names = getattr(dataset, "classes", None)
    hugging_face_features = getattr(dataset, "features", None)
    if isinstance(hugging_face_features, dict):
        features = hugging_face_features.values()
        name_lists = [feature.names for feature in features if hasattr(feature, "names")]
        names = name_lists[0] if len(name_lists) == 1 else None
    # A target_transform may give labels that the names do not describe.
    if getattr(dataset, "target_transform", None) or not isinstance(names, list | tuple):
        return []
    return [str(name) for name in names]


def _joined_targets(dataset: ConcatDataset, name: str) -> np.ndarray | None:
    pieces = []
    for member in dataset.datasets:
        targets = listed_targets(member, name)
        if targets is None:
            return None
        pieces.append(targets)
    return np.concatenate(pieces)


def _joined_class_names(dataset: ConcatDataset) -> list[str]:
    first, *others = map(class_names, dataset.datasets)
    for other in others:
        if first and other and other != first:
            raise FeedlineError(
                f"The datasets that are joined number their classes differently: {listing(first)}, "
                f"and {listing(other)}. Give them the same classes."
            )
    return first
