"""Made-up images with boxes, as a source that needs no files."""

import numpy as np

from feedline import Field, IndexedSource

CLASSES = ("green", "red")
COLORS = ((40, 220, 40), (220, 40, 40))


def scene(seed, size=(48, 64)):
    """Dark noise with up to two rectangles, one in each half. Every fifth image has none."""
    random = np.random.default_rng(seed)
    height, width = size
    image = random.integers(0, 40, (height, width, 3), np.uint8)
    boxes, labels = [], []
    for half in range(0 if seed % 5 == 4 else random.integers(1, 3)):
        left = half * width // 2 + random.integers(0, width // 8)
        top = random.integers(0, height // 2)
        right = left + random.integers(width // 5, width // 3)
        bottom = top + random.integers(height // 4, height // 2)
        labels.append(int(random.integers(2)))
        boxes.append([left, top, right, bottom])
        image[top:bottom, left:right] = COLORS[labels[-1]]
    return image, {"boxes": np.array(boxes, float).reshape(-1, 4), "labels": np.array(labels, int)}


class Scenes(IndexedSource):
    worth_storing = False

    def __init__(self, scenes):
        self.scenes = list(scenes)
        self.fields = [Field("image", "image"), Field("boxes", "boxes", "target", CLASSES)]

    def __len__(self):
        return len(self.scenes)

    def read(self, positions):
        images, boxes = zip(*(self.scenes[position] for position in positions), strict=True)
        return {"image": list(images), "boxes": list(boxes)}


def scenes(count, size=(48, 64)):
    return Scenes(scene(seed, size) for seed in range(count))
