"""Images with their true boxes, or with what a model has made of them."""

from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image
from torch import Tensor

from feedline.tasks.detection.scoring.finds import Finds
from feedline.tasks.review import pictures
from feedline.tasks.review.pictures import DrawnBox
from feedline.tasks.review.samples import FoundSample

#: Missed and false differ in brightness too, for readers who cannot tell red from green.
FOUND, MISSED, FALSE, CROWD = (0, 200, 110), (255, 214, 0), (228, 26, 60), (150, 158, 170)
_LONGEST_SIDE = 640
#: Of more boxes in an image, only the first of each class, or the surest, have a caption.
_MOST_CAPTIONS = 5


def drawable_name(names: Sequence[str], label: int) -> str:
    """The font has only Latin letters."""
    return names[label] if pictures.can_write(names[label]) else f"class {label}"


def in_own_proportions(sample: FoundSample) -> Image.Image:
    """Its picture may be a batch's, which is stretched."""
    assert sample.picture and sample.original_size
    height, width = sample.original_size
    scale = _LONGEST_SIDE / max(height, width)
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    return sample.picture.convert("RGB").resize(size, Image.Resampling.BILINEAR)


def labelled_boxes(
    shares: np.ndarray, labels: np.ndarray, is_crowd: np.ndarray, names: Sequence[str]
) -> list[DrawnBox]:
    """True boxes, in their classes' colours."""
    boxes = []
    for corners, label, crowd in zip(shares.tolist(), labels.tolist(), is_crowd, strict=True):
        name = drawable_name(names, label)
        caption = f"{name} (crowd)" if crowd else name
        boxes.append(DrawnBox(corners, pictures.class_color(label), caption, is_thin=bool(crowd)))
    return _with_few_captions(boxes)


def batch_card(
    images: Sequence[np.ndarray], targets: Sequence[Mapping[str, Tensor]], names: Sequence[str]
) -> Image.Image:
    drawn = []
    for image, target in zip(images, targets, strict=True):
        picture = pictures.as_picture(image)
        shares = target["boxes"].numpy() / (picture.size * 2)
        boxes = labelled_boxes(shares, target["labels"].numpy(), target["iscrowd"].numpy(), names)
        # The boxes are drawn at the card's size, so that their lines stay sharp.
        picture = pictures.fitted(picture, *pictures.room_in_grid(len(images), caption_lines=0))
        drawn.append(pictures.with_boxes(picture, boxes))
    return pictures.labelled_grid(drawn, [[]] * len(drawn))


def with_mistakes(sample: FoundSample, finds: Finds, names: Sequence[str]) -> Image.Image:
    """Mistakes have thick lines and captions. What went right has thin lines."""
    assert sample.original_size
    matches, frame = finds.matches, sample.original_size[::-1] * 2
    mistakes, others = [], []
    for row in matches.true.rows_of(sample.row):
        corners = matches.true.corners[row] / frame
        if finds.is_missed[row]:
            name = drawable_name(names, matches.true.labels[row])
            mistakes.append(DrawnBox(corners, MISSED, f"missed {name}"))
        elif matches.is_crowd[row]:
            others.append(DrawnBox(corners, CROWD, is_thin=True))
    mistakes = _with_few_captions(mistakes)
    false: list[DrawnBox] = []
    for row in matches.found.rows_of(sample.row):
        corners = matches.found.corners[row] / frame
        if finds.is_false[row]:
            name = drawable_name(names, matches.found.labels[row])
            caption = f"false {name} {matches.scores[row]:.2f}"
            false.append(DrawnBox(corners, FALSE, caption if len(false) < _MOST_CAPTIONS else ""))
        elif finds.is_right[row]:
            others.append(DrawnBox(corners, FOUND, is_thin=True))
    return pictures.with_boxes(in_own_proportions(sample), [*mistakes, *false, *others])


def _with_few_captions(boxes: list[DrawnBox]) -> list[DrawnBox]:
    if len(boxes) <= _MOST_CAPTIONS:
        return boxes
    seen, thinned = set(), []
    for box in boxes:
        thinned.append(box._replace(caption="") if box.caption in seen else box)
        seen.add(box.caption)
    return thinned
