"""The loss of a detector that gives a box and class scores for each cell of its feature maps.

Each true box is learnt by the few cells inside it that already predict it best, as in TOOD (Feng
et al. 2021), and that lie near its middle in a map of a fitting size. Without that preference, the
choice among a large box's many cells never settles in a short run. A cell's score learns how well
its box fits, so that scores rank boxes by quality.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from feedline.tasks.detection.geometry import generalised_iou, iou

_CELLS_OF_A_BOX = 10
_SCORE_POWER, _OVERLAP_POWER = 0.25, 2
#: A box is best seen in a map where it has this many cells a side.
_BEST_SPAN, _WRONG_MAP_PENALTY = 6, 0.7
_SCORE_WEIGHT, _BOX_WEIGHT = 2, 2.5
#: A cell of the finest map has this many pixels, so a smaller box may hold no cell's centre.
_LEAST_SIDE = 12
_NO_BOX = -1


class _TrueBoxes(NamedTuple):
    """Images x boxes, filled up to the most in the batch, and to at least one."""

    corners: Tensor
    labels: Tensor
    is_crowd: Tensor

    @classmethod
    def padded(cls, targets: Sequence[Mapping[str, Tensor]]) -> "_TrueBoxes":
        def stacked(name: str, fill: int) -> Tensor:
            values = [target[name] for target in targets]
            one_box = values[0].new_full((1, *values[0].shape[1:]), fill)
            return pad_sequence([*values, one_box], batch_first=True, padding_value=fill)[:-1]

        return cls(stacked("boxes", 0), stacked("labels", _NO_BOX), stacked("iscrowd", 0) > 0)


class _Assignment(NamedTuple):
    """Images x boxes x the cells that learn each box."""

    cells: Tensor
    #: What each cell's score should be. It is 0 for a cell that learns nothing here.
    scores: Tensor
    #: They add up to 1 for each box that is learnt.
    weights: Tensor


def summed_loss(outputs: Mapping[str, Tensor], targets: Sequence[Mapping[str, Tensor]]) -> Tensor:
    """Over all boxes of the batch."""
    logits, boxes = outputs["logits"].float(), outputs["boxes"].float()
    true = _TrueBoxes.padded(targets)
    is_class = true.labels[..., None] == torch.arange(logits.shape[2], device=logits.device)
    is_class = is_class.float()
    with torch.no_grad():
        sides = (true.corners[..., 2:] - true.corners[..., :2]).clamp(min=_LEAST_SIDE)
        offsets = _offsets(outputs["centres"], true.corners, sides)
        is_inside = torch.maximum(*offsets) < 1
        scores = is_class @ logits.sigmoid().transpose(1, 2)
        may_learn = is_inside & ((is_class.sum(2) > 0) & ~true.is_crowd)[..., None]
        preferences = scores**_SCORE_POWER * _suitability(offsets, sides, outputs.get("strides"))
        assigned = _assign(preferences, iou(true.corners[:, :, None], boxes[:, None]), may_learn)
        by_box = torch.zeros_like(scores).scatter(2, assigned.cells, assigned.scores)
        # Two copies of a box tie for the same cells.
        wanted = (by_box.transpose(1, 2) @ is_class).clamp(max=1)
        in_crowd = (is_inside & true.is_crowd[..., None]).float().transpose(1, 2) @ is_class
        counts = (in_crowd == 0) | (wanted > 0)

    errors = functional.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
    # The quality focal loss of Li et al. 2020, which keeps the easy background from dominating.
    score_loss = (errors * (logits.sigmoid() - wanted).square() * counts).sum() / _CELLS_OF_A_BOX
    learning = boxes.gather(1, assigned.cells.flatten(1)[..., None].expand(-1, -1, 4))
    fit = generalised_iou(learning.unflatten(1, assigned.cells.shape[1:]), true.corners[:, :, None])
    return _SCORE_WEIGHT * score_loss + _BOX_WEIGHT * ((1 - fit) * assigned.weights).sum()


def _offsets(centres: Tensor, corners: Tensor, sides: Tensor) -> list[Tensor]:
    """Along x and along y, images x boxes x cells: 0 in a box's middle, and 1 on its edge."""
    middles = (corners[..., :2] + corners[..., 2:]) / 2
    return [
        (centres[:, None, :, axis] - middles[..., axis, None]).abs() * (2 / sides[..., axis, None])
        for axis in (0, 1)
    ]


def _suitability(offsets: list[Tensor], sides: Tensor, strides: Tensor | None) -> Tensor:
    """Images x boxes x cells, from 0 to 1."""
    penalty = offsets[0].square() + offsets[1].square()
    if strides is not None:
        best_stride = (sides.prod(2).sqrt() / _BEST_SPAN).clamp(strides.min(), strides.max())
        octaves = best_stride.log2()[..., None] - strides.log2()[:, None]
        penalty += _WRONG_MAP_PENALTY * octaves.square()
    # Cells far outside learn nothing anyway, and numbers near 0 are slow.
    return penalty.clamp(max=20).neg().exp()


def _assign(preferences: Tensor, overlaps: Tensor, may_learn: Tensor) -> _Assignment:
    """All three are images x boxes x cells."""
    fitness = torch.where(may_learn, preferences * overlaps**_OVERLAP_POWER, -1)
    fitness, cells = fitness.topk(min(_CELLS_OF_A_BOX, fitness.shape[2]), dim=2)
    # A cell that several boxes want goes to the one that its own box overlaps most.
    own_overlaps = torch.where(fitness >= 0, overlaps.gather(2, cells), -1)
    best = overlaps.new_zeros(len(overlaps), overlaps.shape[2])
    best = best.scatter_reduce(1, cells.flatten(1), own_overlaps.flatten(1), "amax")
    is_kept = own_overlaps >= best.gather(1, cells.flatten(1)).reshape(cells.shape)
    fitness = (fitness + torch.finfo(fitness.dtype).tiny) * is_kept
    weights = (fitness / fitness.sum(2, keepdim=True)).nan_to_num(0)
    return _Assignment(cells, own_overlaps * is_kept, weights)
