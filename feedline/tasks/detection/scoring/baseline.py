"""The trivial detector, which gives the same boxes for every image."""

from collections import defaultdict

import numpy as np
import torch
from torch import Tensor

from feedline.data.loading.data import Data
from feedline.data.targets.boxes.annotation import CORNERS, IS_CROWD, LABEL
from feedline.data.targets.boxes.target import BOXES, BoxTarget
from feedline.tasks.detection.scoring.matching import overlaps

_MOST_IMAGES, _IMAGES_AT_ONCE = 512, 32
_MOST_BOXES_OF_A_CLASS = 500


def usual_boxes(data: Data) -> Tensor:
    """As one image's detections, in shares of it: each class's box that most overlaps the others.

    A mean box would lie in the middle, even if the objects are all at the two sides.
    """
    assert isinstance(data.target, BoxTarget)
    positions = data.splits.positions["train"]
    positions = np.sort(positions[:: len(positions) // _MOST_IMAGES + 1])
    by_class = defaultdict(list)
    for rows in data.access.rows(positions, _IMAGES_AT_ONCE):
        boxes = np.concatenate(list(rows.columns[BOXES]))
        for box in boxes[boxes[:, IS_CROWD] == 0]:
            by_class[data.target.class_of_label[int(box[LABEL])]].append(box[CORNERS])
    detections = []
    for label, of_class in sorted(by_class.items()):
        corners = np.array(of_class[:: len(of_class) // _MOST_BOXES_OF_A_CLASS + 1])
        usual = corners[overlaps(corners, corners).sum(axis=1).argmax()]
        detections.append([*usual.tolist(), 1, label])
    return torch.tensor(detections).float().reshape(-1, 6)
