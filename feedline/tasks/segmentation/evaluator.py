"""Scores masks at the size of their originals, and keeps only counts of them."""

from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from feedline.data.loading.loader import Batch
from feedline.data.targets.mask_values.runs import Runs, confusions
from feedline.tasks.scoring.evaluator import DenseEvaluator, Evaluation, Keep
from feedline.tasks.segmentation.enlarging import best_classes


@dataclass(frozen=True, kw_only=True)
class MaskEvaluation(Evaluation):
    """Its outputs and targets are empty, unless a metric needs the masks at the model's size."""

    #: For each image, a row for each pair of classes: the true one, the predicted one, the pixels.
    confusions: list[Tensor]
    #: For pictures: each true mask above the predicted one, at the model's size and compressed.
    small_masks: list[Tensor]


class MaskEvaluator(DenseEvaluator):
    def __init__(self, keep: Keep | None, capacity: int) -> None:
        super().__init__(keep or _nothing, capacity)
        #: Each image's confusions and small masks.
        self._images: list[tuple[np.ndarray, np.ndarray]] = []

    def add(self, batch: Batch, outputs: Any, mean_loss: Tensor) -> None:
        assert batch.original_targets is not None
        super().add(batch, outputs, mean_loss)
        if not batch.share:
            return
        images = zip(outputs, batch.targets.cpu().numpy(), batch.original_targets, strict=True)
        for scores, small_true, original in images:
            small_predicted, predicted = best_classes(scores, [small_true.shape, original.size])
            small_masks = Runs.of(np.concatenate([small_true, small_predicted])).compressed()
            self._images.append((confusions(original.mask(), predicted), small_masks))

    def state(self) -> Any:
        return super().state(), self._images

    def merged(self, states: list[Any]) -> MaskEvaluation:
        own_states, of_ranks = map(list, zip(*states, strict=True))
        ids = torch.cat([columns[0] for columns in own_states]).tolist()
        image_at = dict(zip(ids, chain(*of_ranks), strict=True))
        evaluation = super().merged(own_states)
        images = [image_at[position] for position in evaluation.ids.tolist()]
        return MaskEvaluation(
            **vars(evaluation),
            confusions=[torch.tensor(pairs) for pairs, _ in images],
            small_masks=[torch.tensor(masks) for _, masks in images],
        )


def _nothing(outputs: Tensor, targets: Tensor, sizes: Tensor | None) -> tuple[Tensor, Tensor]:
    return targets[:, :0, :0], targets[:, :0, :0]


def confusions_in(evaluation: Evaluation) -> list[Tensor]:
    """Each image's, at the size at which it was scored."""
    if isinstance(evaluation, MaskEvaluation):
        return evaluation.confusions
    masks = zip(evaluation.targets.numpy(), evaluation.outputs.numpy(), strict=True)
    return [torch.from_numpy(confusions(true, predicted)) for true, predicted in masks]


def small_masks_in(evaluation: Evaluation, row: int) -> tuple[np.ndarray, np.ndarray]:
    """One image's true mask and its predicted one, at the model's size."""
    if isinstance(evaluation, MaskEvaluation):
        true, predicted = np.split(Runs.decompressed(evaluation.small_masks[row].numpy()).mask(), 2)
        return true, predicted
    return evaluation.targets[row].numpy(), evaluation.outputs[row].numpy()


def wrong_shares(of_images: list[Tensor]) -> Tensor:
    """Of the scored pixels in each image, given its confusions."""
    shares = []
    for true, predicted, pixels in (pairs.T for pairs in of_images):
        shares.append(pixels[true != predicted].sum() / pixels.sum().clamp(min=1))
    return torch.stack(shares)
