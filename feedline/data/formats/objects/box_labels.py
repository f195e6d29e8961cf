"""Which class each label of a Python dataset's boxes stands for."""

import logging
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from torch.utils.data import ConcatDataset, Subset

from feedline.data.formats.infer.values import as_array
from feedline.data.formats.objects.metadata import class_names
from feedline.data.source import Field
from feedline.errors import FeedlineError, listing

log = logging.getLogger(__name__)
_BACKGROUND = re.compile(r"(?i)[\W_]*(background|bg|n/a|none|no.?object)[\W_]*")


@dataclass(frozen=True)
class BoxLabels:
    #: The name of each label that the samples have. Empty if the dataset does not say.
    own: dict[int, str]
    #: The same of the training part, whose numbers all parts are given.
    shared: dict[int, str]

    @classmethod
    def of(cls, dataset: object, samples: Iterable[Any], of_training: Self | None) -> Self:
        """The samples are read only if they must show whether the labels count from 0 or 1."""
        names = class_names(dataset)
        if of_training and (not names or names == list(of_training.shared.values())):
            return replace(of_training, own=stated_classes(dataset) or of_training.own)
        own = stated_classes(dataset) or dict(enumerate(names, _first_label(names, samples)))
        return cls(own, of_training.shared if of_training else own)

    @property
    def field(self) -> Field:
        return Field("boxes", "boxes", "target", tuple(self.shared.values()), tuple(self.shared))

    def indices(self, labels: np.ndarray, place: str) -> np.ndarray:
        """Into the field's names. Without any, the labels stay as they are."""
        if not self.shared:
            return labels
        if unknown := sorted(set(labels.tolist()) - self.own.keys()):
            known = listing([f"{label} {name}" for label, name in self.own.items()])
            raise FeedlineError(
                f"{place} has the label {unknown[0]}, but the dataset's classes are {known}. Give "
                "it a list of classes in which each label is an index, with __background__ first "
                "if the labels count from 1."
            )
        if self.own == self.shared:
            return np.searchsorted(list(self.own), labels)
        known_names = list(self.shared.values())
        names = [self.own[label] for label in labels.tolist()]
        if strangers := [name for name in names if name not in known_names]:
            raise FeedlineError(
                f"{place} has a box of {strangers[0]}, which is not among the training part's "
                "classes. Give all parts the same classes."
            )
        return np.array(list(map(known_names.index, names)), np.int64)


def stated_classes(dataset: Any) -> dict[int, str]:
    """Of torchvision's CocoDetection and VOCDetection, wrapped for its v2 transforms."""
    if isinstance(dataset, Subset):
        return stated_classes(dataset.dataset)
    if isinstance(dataset, ConcatDataset):
        first, *others = map(stated_classes, dataset.datasets)
        if first and any(other and other != first for other in others):
            raise FeedlineError(
                "The datasets that are joined number their classes differently. Give them the "
                "same categories."
            )
        return first
    kinds = {kind.__name__ for kind in type(dataset).__mro__}
    # A subclass of the user's, or a transform of the targets, may number the classes anew.
    if "VisionDatasetTVTensorWrapper" not in kinds or dataset.target_transform:
        return {}
    if "CocoDetection" in kinds:
        return {label: str(about["name"]) for label, about in sorted(dataset.coco.cats.items())}
    if "VOCDetection" in kinds:
        from torchvision.tv_tensors._dataset_wrapper import VOC_DETECTION_CATEGORIES

        return dict(enumerate(VOC_DETECTION_CATEGORIES))
    return {}


def _first_label(names: list[str], samples: Iterable[Any]) -> int:
    """torchvision's labels count from 1, and a list of classes may or may not allow for that."""
    if not names or _BACKGROUND.fullmatch(names[0]):
        return 0
    for sample in samples:
        if is_pair(sample):
            labels = np.ravel(as_array(sample[1].get("labels", []))).tolist()
            if 0 in labels:
                return 0
            if len(names) in labels:
                return 1
    log.warning(
        f"No box was found with the label 0 or {len(names)}, so it is not clear whether the labels "
        f"count from 0 or 1. The label 1 is taken for {names[min(1, len(names) - 1)]}. If it is "
        f"{names[0]}, begin the dataset's classes with __background__."
    )
    return 0


def is_pair(sample: Any) -> bool:
    """Whether it is an image, or anything else, and then a dict."""
    return isinstance(sample, tuple | list) and len(sample) == 2 and isinstance(sample[1], Mapping)
