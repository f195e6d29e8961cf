"""Chooses what is worth a look: the first batch, the weakest classes, the worst mistakes."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from feedline.data.dataset import Data
from feedline.data.inputs.image import ImageInput
from feedline.data.loader import Batch
from feedline.reporting import pictures
from feedline.training.metrics import class_scores

_MOST_CLASSES = 20
_MOST_TABLE_ROWS = 200
_MOST_IMAGES = 32
_MOST_POINTS = 2000


def labelled_batch(data: Data, batch: Batch) -> Image.Image | None:
    if not (images := _pixels(data, batch)):
        return None
    captions = [[_label(data, target)] for target in batch.targets[: len(images)]]
    return pictures.labelled_grid(images, captions)


def predicted_against_true(predicted: Tensor, true: Tensor) -> Image.Image:
    every = slice(None, None, len(true) // _MOST_POINTS + 1)
    return pictures.scatter(
        *(one.reshape(len(one), -1)[every, 0].numpy() for one in (true, predicted))
    )


class ClassReview:
    def __init__(self, data: Data, ids: Tensor, scores: Tensor, targets: Tensor) -> None:
        self._data, self._names, self._ids, self._targets = data, data.classes, ids, targets
        self.chances = scores.softmax(1)
        self._confidence, self._predicted = self.chances.max(1)
        self._by_class = class_scores(scores, targets)
        self._worst_first = self._by_class["f1"].nan_to_num(2).argsort(stable=True)
        #: Of many classes, those that go wrong most.
        self.shown = self._worst_first[:_MOST_CLASSES].sort().values

    def table(self) -> str:
        lines = [f"{'class':<30}" + "".join(f"{title:>11}" for title in self._by_class)]
        for label in self._worst_first[:_MOST_TABLE_ROWS].tolist():
            *rates, count = (float(column[label]) for column in self._by_class.values())
            cells = [*(f"{rate:>11.3f}" for rate in rates), f"{count:>11.0f}"]
            lines.append(f"{self._names[label][:30]:<30}" + "".join(cells))
        return "\n".join(lines)

    def confusion_matrix(self) -> Image.Image:
        titles = [self._names[label] for label in self.shown.tolist()]
        slot = torch.full((len(self._names),), len(titles))
        slot[self.shown] = torch.arange(len(titles))
        titles += ["all others"] * (len(self._names) > len(titles))
        cells = slot[self._targets] * len(titles) + slot[self._predicted]
        counts = torch.bincount(cells, minlength=len(titles) ** 2)
        return pictures.confusion_matrix(counts.reshape(len(titles), -1).numpy(), titles)

    def worst_mistakes(self) -> Image.Image | None:
        wrong = (self._predicted != self._targets).nonzero()[:, 0]
        wrong = wrong[self._confidence[wrong].argsort(descending=True)[:_MOST_IMAGES]]
        # A collate_fn may reorder a batch, and then an id does not name its image.
        if not self._data.supply.source.layout.images or self._data.config.loader.collate_fn:
            return None
        image_of: dict[int, np.ndarray] = {}
        for batch in self._data.look_at(self._ids[wrong].sort().values.numpy()):
            image_of.update(zip(batch.ids.tolist(), _pixels(self._data, batch), strict=False))
        if not image_of:
            return None
        captions = [
            [
                f"is {self._names[self._targets[at]]}",
                f"{self._confidence[at]:.0%} {self._names[self._predicted[at]]}",
            ]
            for at in wrong.tolist()
        ]
        return pictures.labelled_grid([image_of[at] for at in self._ids[wrong].tolist()], captions)


def _pixels(data: Data, batch: Batch) -> list[np.ndarray]:
    first = data.inputs[0] if data.inputs else None
    images = batch.inputs[0] if isinstance(batch.inputs, tuple) else batch.inputs
    is_plain = isinstance(images, Tensor) and images.ndim == 4
    if not isinstance(first, ImageInput) or not is_plain or images.shape[1] != first.spec.shape[0]:
        return []
    return list(first.pixels(images[:_MOST_IMAGES]).numpy())


def _label(data: Data, target: Tensor) -> str:
    if data.classes and not target.ndim and not target.is_floating_point():
        return data.classes[int(target)]
    return " ".join(f"{value:.4g}" for value in target.reshape(-1).tolist())
