"""What the tasks' reviews share: a table of classes, and the samples that went worst."""

from dataclasses import dataclass

import numpy as np
from PIL import Image
from torch import Tensor

from feedline.data.loading.data import Data
from feedline.tasks.scoring.evaluator import Evaluation

MOST_CLASSES = 20
MOST_IMAGES = 32
_MOST_TABLE_ROWS = 200
_NAME_WIDTH, _CELL_WIDTH = 30, 11


@dataclass(frozen=True)
class Curve:
    """What a precision-recall curve is drawn from."""

    truth: np.ndarray
    probabilities: np.ndarray


Exhibit = str | Image.Image | Curve


@dataclass(frozen=True)
class ShownSample:
    #: Its row in the evaluation.
    row: int
    #: C x H x W, from 0 to 1.
    image: np.ndarray
    #: The height and width of the original, if the target is spatial.
    original_size: list[int] | None


def class_table(names: list[str], scores: dict[str, Tensor], ranked_by: str) -> str:
    """The weakest class comes first. The last of the `scores` is a count."""
    lines = [f"{'class':<{_NAME_WIDTH}}" + "".join(f"{title:>{_CELL_WIDTH}}" for title in scores)]
    for label in _weakest_first(scores[ranked_by])[:_MOST_TABLE_ROWS]:
        *rates, count = (float(column[label]) for column in scores.values())
        cells = [*(f"{rate:>{_CELL_WIDTH}.3f}" for rate in rates), f"{count:>{_CELL_WIDTH}.0f}"]
        lines.append(f"{names[label][:_NAME_WIDTH]:<{_NAME_WIDTH}}" + "".join(cells))
    return "\n".join(lines)


def classes_to_show(scores: Tensor) -> list[int]:
    """All of them or, of many, the weakest."""
    return sorted(_weakest_first(scores)[:MOST_CLASSES])


def _weakest_first(scores: Tensor) -> list[int]:
    """A class without a score goes last."""
    return scores.nan_to_num(2).argsort(stable=True).tolist()


def worst_samples(
    data: Data, evaluation: Evaluation, badness: Tensor, most: int = MOST_IMAGES
) -> list[ShownSample]:
    """Those with the most `badness` above 0. There are none if the inputs cannot be drawn."""
    # A collate_fn may reorder a batch, and then an id does not name its image.
    if not data.can_draw or data.config.loader.collate_fn:
        return []
    rows = [row for row in badness.argsort(descending=True)[:most].tolist() if badness[row] > 0]
    row_of = dict(zip(evaluation.ids[rows].tolist(), rows, strict=True))
    shown = {}
    for batch in data.look_at(np.array(sorted(row_of), np.int64)):
        for index, image in enumerate(data.draw(batch.inputs)):
            row = row_of[int(batch.ids[index])]
            size = None if batch.sizes is None else batch.sizes[index].tolist()
            shown[row] = ShownSample(row, image, size)
    return [shown[row] for row in rows if row in shown]
