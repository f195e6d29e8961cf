"""COCO's average precision."""

from collections.abc import Mapping, Sequence

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster
from torch import Tensor

Images = Sequence[Mapping[str, Tensor]]


def mean_ap(found: Images, true: Images) -> float:
    return float(_scores(found, true)[0])


def mean_ap50(found: Images, true: Images) -> float:
    return float(_scores(found, true)[1])


def _scores(found: Images, true: Images) -> np.ndarray:
    def entries(images: Images, last: str, name: str) -> list[dict]:
        return [
            {"image_id": image, "category_id": label, "area": 1, name: value}
            | {"bbox": [left, top, right - left, bottom - top]}
            for image, boxes in enumerate(images)
            for (left, top, right, bottom), label, value in zip(
                boxes["boxes"].tolist(), boxes["labels"].tolist(), boxes[last].tolist(), strict=True
            )
        ]

    boxes = [box | {"id": n} for n, box in enumerate(entries(true, "iscrowd", "iscrowd"), 1)]
    classes = [{"id": label} for label in {box["category_id"] for box in boxes}]
    images = [{"id": image} for image in range(len(true))]
    truth = COCO({"images": images, "annotations": boxes, "categories": classes})
    if not (results := entries(found, "scores", "score")):
        return np.zeros(2)
    scorer = COCOeval_faster(truth, truth.loadRes(results), "bbox", print_function=lambda *_: None)
    scorer.evaluate()
    scorer.accumulate()
    scorer.summarize()
    return scorer.stats
