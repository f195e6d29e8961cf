"""One set of boxes from those of several models, or of several views of an image.

All shapes are fixed, so an export can hold this too.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from feedline.tasks.detection.geometry import iou
from feedline.tasks.detection.suppression import LEAST_SCORE, MOST_BOXES

#: The members' boxes are joined as if each image were a square of this many pixels.
SIDE = 1024
#: Two members' boxes of one class may show the same object if they overlap more than this.
_OVERLAP = 0.55
#: A box whose first choice was taken gets its next in the next round.
_ROUNDS = 3
#: Rounding may tip any one box over a limit, so only this share of them must agree.
_AGREEING_SHARE = 0.75


def fused(weighted: Iterable[tuple[float, Tensor]]) -> Tensor:
    """Weighted box fusion of each member's detections, given with the member's weight.

    An object's score is the mean of the members' scores, with 0 for those that miss it. Its
    corners are the mean of theirs, weighted by those scores. The members join one at a time.
    """
    members = iter(weighted)
    total_weight, detections = next(members)
    for weight, further in members:
        total_weight += weight
        detections = _joined(detections, further, weight / total_weight)
    return from_score(detections, LEAST_SCORE)


def from_score(detections: Tensor, least: float) -> Tensor:
    """With zeros in place of the boxes that score less."""
    return detections * (detections[..., 4:5] >= least)


def _joined(first: Tensor, second: Tensor, share: float) -> Tensor:
    """`share` is the second's part in the mean."""
    pairs = _pairs(first, second)
    partners = pairs @ second
    own_scores, partners_scores = (1 - share) * first[..., 4:5], share * partners[..., 4:5]
    scores = own_scores + partners_scores
    summed_corners = own_scores * first[..., :4] + partners_scores * partners[..., :4]
    merged = torch.cat([summed_corners / scores.clamp(min=1e-12), scores, first[..., 5:]], dim=2)
    lone_scores = share * second[..., 4:5] * (1 - pairs.sum(1))[..., None]
    lone = torch.cat([second[..., :4], lone_scores, second[..., 5:]], dim=2)
    detections = torch.cat([merged, lone], dim=1)
    places = detections[..., 4].topk(min(MOST_BOXES, detections.shape[1])).indices
    return detections.gather(1, places[..., None].expand(-1, -1, 6))


def _pairs(first: Tensor, second: Tensor) -> Tensor:
    """Images x first's boxes x second's, with 1 for two that are each other's best match."""
    first, second = first[:, :, None], second[:, None]
    overlaps = iou(first[..., :4], second[..., :4])
    may_pair = (overlaps > _OVERLAP) & (first[..., 5] == second[..., 5])
    # A sure box goes with another sure one, even if a doubtful one fits it a little better.
    affinities = overlaps * first[..., 4].minimum(second[..., 4]) * may_pair
    rows, columns = (torch.arange(count, device=first.device) for count in affinities.shape[1:])
    pairs = torch.zeros_like(affinities)
    for _ in range(_ROUNDS):
        is_firsts_choice = columns == affinities.argmax(2, keepdim=True)
        is_seconds_choice = rows[:, None] == affinities.argmax(1, keepdim=True)
        pairs = pairs + (is_firsts_choice & is_seconds_choice & (affinities > 0)).float()
        affinities = (
            affinities * (1 - pairs.sum(2, keepdim=True)) * (1 - pairs.sum(1, keepdim=True))
        )
    return pairs


def mismatch(first: Tensor, second: Tensor) -> float:
    """How far most boxes lie from the nearest of the other side, in whatever order they come.

    Both are detections for the same images, with their corners as shares of the image.
    """
    distances = torch.cdist(first, second, p=torch.inf)
    if distances.isnan().any():
        return torch.nan
    gaps = torch.cat([distances.amin(2)[first[..., 4] > 0], distances.amin(1)[second[..., 4] > 0]])
    return float(gaps.quantile(_AGREEING_SHARE)) if len(gaps) else 0.0
