"""Images whose pixels show where their boxes, masks and points must be."""

import numpy as np
import torch

import feedline
from feedline import Field, IndexedSource

SIZES = ((60, 80), (90, 50), (64, 64))
GREY = 40
#: An image as it is, times 255.
UNSCALED = ("dataset.mean=0", "dataset.std=1")
POINTS = ("left_x", "left_y", "right_x", "right_y", "nose_x", "nose_y")


def ellipses(seed):
    """A red, a green and a blue ellipse on grey, clockwise. It gives each one's box too."""
    random = np.random.default_rng(seed)
    height, width = SIZES[seed % len(SIZES)]
    places = np.array([[0.25, 0.25], [0.75, 0.25], [0.5, 0.75]])
    centres = (places + random.uniform(-0.04, 0.04, (3, 2))) * (width, height)
    radii = random.uniform(0.1, 0.18, (3, 2)) * (width, height)
    pixels = np.indices((height, width))[::-1].transpose(1, 2, 0) + 0.5
    is_inside = (((pixels[:, :, None] - centres) / radii) ** 2).sum(axis=3) < 1
    image = np.where(is_inside, 250, GREY).astype(np.uint8)
    return image, np.hstack([centres - radii, centres + radii])


def colours(image):
    """3 x H x W: where each ellipse is."""
    return image > (250 + GREY) / 2


class Ellipses(IndexedSource):
    worth_storing = False

    def __init__(self, kind, count=6, mask_values=(0, 1, 2, 3)):
        self.images, boxes = zip(*map(ellipses, range(count)), strict=True)
        if kind == "boxes":
            target = Field("target", "boxes", "target", ("a", "b", "c"))
            self.marks = [
                {"boxes": own, "labels": [0, 1, 2], "iscrowd": [0, 1, 0]} for own in boxes
            ]
        elif kind == "masks":
            target = Field("target", "mask", "target")
            values = np.array(mask_values, np.uint16 if np.max(mask_values) > 255 else np.uint8)
            self.marks = [values[colours(image) @ np.array([1, 2, 3])] for image in self.images]
        else:
            target = Field("target", "numbers", "target", POINTS)
            self.marks = [(own[:, :2] + own[:, 2:]).ravel() / 2 - 0.5 for own in boxes]
        self.kind, self.fields = kind, [Field("image", "image"), target]

    def __len__(self):
        return len(self.images)

    def read(self, positions):
        targets = [self.marks[position] for position in positions]
        return {
            "image": [self.images[position] for position in positions],
            "target": np.array(targets) if self.kind == "points" else targets,
        }


def load(kind, *overrides, source=None, **objects):
    settings = [
        "split.val=0",
        "loader.num_workers=0",
        "loader.batch_size=6",
        "dataset.image_size=[48,64]",
        "augment=none",
    ]
    keys = {override.partition("=")[0] for override in overrides}
    settings = [setting for setting in settings if setting.partition("=")[0] not in keys]
    return feedline.load([*settings, *overrides], dataset=source or Ellipses(kind), **objects)


def samples(data, epochs=1, loader=None):
    """The position, the pixels from 0 to 255 and the target of each sample."""
    mean, std = (
        torch.tensor(data.inputs[0].state[name])[:, None, None] for name in ("mean", "std")
    )
    for epoch in range(epochs):
        for batch in (loader or data.train).batches(epoch):
            images = (255 * (batch.inputs * std + mean)).numpy()
            yield from zip(batch.ids.tolist(), images, batch.targets, strict=True)


def extent(is_set):
    rows, columns = np.nonzero(is_set)
    return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])


def touches_edge(is_set):
    return is_set[[0, -1]].any() or is_set[:, [0, -1]].any()


def check_boxes(image, target, tolerance=1.5):
    """Gives how many ellipses were whole. The box of such a one must fit it closely."""
    boxes = dict(zip(target["labels"].tolist(), target["boxes"].numpy(), strict=True))
    assert target["iscrowd"].tolist() == [label == 1 for label in boxes]
    whole = 0
    for label, is_set in enumerate(colours(image)):
        if is_set.sum() > 12 and not touches_edge(is_set):
            np.testing.assert_allclose(boxes[label], extent(is_set), atol=tolerance)
            whole += 1
        elif is_set.any() and label in boxes:
            assert ((extent(is_set) - boxes[label]) * (1, 1, -1, -1) > -tolerance).all()
    for box in boxes.values():
        assert (box >= 0).all() and (box[2:] <= image.shape[:0:-1]).all()
        assert (box[2:] - box[:2] > 0.98).all()
    return whole


def check_mask(image, mask, fill):
    """Only pixels at a border may disagree. Gives how many are not scored."""
    mask, shown = mask.numpy(), np.tensordot([1, 2, 3], colours(image), 1)
    is_scored = mask != -100
    assert (mask != shown)[is_scored].mean() < 0.05
    is_fill = (np.abs(image - np.reshape(fill, (-1, 1, 1))) < 1).all(axis=0)
    assert (is_fill != ~is_scored).mean() < 0.06
    return (~is_scored).sum()


def check_points(image, points, tolerance=0.6):
    """Left, right and nose must stay clockwise. Gives whether the image is mirrored."""
    found = colours(image)
    if any(is_set.sum() < 8 or touches_edge(is_set) for is_set in found):
        return None
    centres = np.array([np.argwhere(is_set).mean(axis=0)[::-1] for is_set in found])
    is_mirrored = bool(np.linalg.det(centres[1:] - centres[0]) < 0)
    np.testing.assert_allclose(
        points, centres[[1, 0, 2]] if is_mirrored else centres, atol=tolerance
    )
    return is_mirrored


def everything(data):
    """By position, as plain lists."""

    def plain(target):
        if isinstance(target, dict):
            return {name: values.tolist() for name, values in target.items()}
        return target.nan_to_num(-7).tolist()

    with data:
        return {
            position: (image.tobytes(), plain(target)) for position, image, target in samples(data)
        }
