"""Of many overlapping candidates, one box for each object.

All shapes are fixed, so a batch takes a few tensor operations, and an export can hold them.
"""

import torch
from torch import Tensor

from feedline.tasks.detection.geometry import area, iou

#: A box with a lower score is never given, scored or written.
LEAST_SCORE = 0.01
MOST_BOXES = 300
_OVERLAP = 0.55
#: Each round settles one more link of a chain of boxes that overlap in turn.
_ROUNDS = 6


def best_candidates(boxes: Tensor, probabilities: Tensor, count: int) -> Tensor:
    """As detections, from images x cells x 4 boxes and images x cells x classes."""
    classes = probabilities.shape[2]
    scores, places = probabilities.flatten(1).topk(min(count, probabilities.shape[1] * classes))
    corners = boxes.gather(1, (places // classes)[..., None].expand(-1, -1, 4))
    return torch.cat([corners, scores[..., None], (places % classes)[..., None].float()], dim=2)


def suppressed(candidates: Tensor) -> Tensor:
    """Detections without those that a better one of their class overlaps, the best first.

    This is greedy suppression, as Cluster-NMS (Zheng et al. 2021) computes it. A box that stays
    moves to the mean of those that it suppresses, weighted by their scores.
    """
    corners, scores, labels = candidates[..., :4], candidates[..., 4], candidates[..., 5]
    overlaps = iou(corners[:, :, None], corners[:, None])
    are_alike = ((overlaps > _OVERLAP) & (labels[:, :, None] == labels[:, None])).float()
    outranks = are_alike.triu(1)
    stays = torch.ones_like(scores)[:, None]
    for _ in range(_ROUNDS):
        stays = (stays @ outranks == 0).float()
    votes = are_alike.triu() * overlaps**4 * scores[:, None]
    voted = votes @ corners / votes.sum(2, keepdim=True).clamp(min=1e-12)
    scores = scores * stays[:, 0] * ((scores >= LEAST_SCORE) & (area(corners) > 0))
    detections = torch.cat([voted, scores[..., None], labels[..., None]], dim=2)
    scores, places = scores.topk(min(MOST_BOXES, scores.shape[1]))
    return detections.gather(1, places[..., None].expand(-1, -1, 6)) * (scores > 0)[..., None]
