"""The peer for boxes: a DataLoader with v2 transforms, tuned as torchvision's guide advises.

Labels are parsed once. JPEGs are decoded straight to tensors, and stay 8 bits until they are small.
"""

from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import torch
from torch.utils.data import DataLoader, Dataset, default_collate
from torchvision import tv_tensors
from torchvision.io import ImageReadMode, decode_image
from torchvision.transforms import v2

from benchmarks.contenders import (
    BOX_BATCH,
    BOX_CROP,
    BOX_MEAN,
    BOX_SIZE,
    BOX_STD,
    Figures,
    passes,
    serve,
)

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


class VocImages(Dataset):
    def __init__(self, root: Path, transform: v2.Transform) -> None:
        self.transform, self.samples = transform, []
        classes: dict[str | None, int] = {}
        for name in (root / "ImageSets" / "Main" / "train.txt").read_text().split():
            boxes, labels = [], []
            for thing in ElementTree.parse(root / "Annotations" / f"{name}.xml").iter("object"):
                boxes.append([float(thing.findtext(f"bndbox/{side}", "")) for side in _CORNERS])
                labels.append(classes.setdefault(thing.findtext("name"), len(classes)))
            file = str(root / "JPEGImages" / f"{name}.jpg")
            self.samples.append((file, torch.tensor(boxes).reshape(-1, 4), torch.tensor(labels)))

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> Any:
        file, corners, labels = self.samples[index]
        image = tv_tensors.Image(decode_image(file, ImageReadMode.RGB))
        boxes = tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=image.shape[1:])
        return self.transform(image, {"boxes": boxes, "labels": labels})


def _collate(samples: list[Any]) -> tuple[torch.Tensor, list[dict[str, Any]]]:
    """Targets travel as arrays, since each tensor would need shared memory of its own."""
    images, targets = zip(*samples, strict=True)
    arrays = [{name: values.numpy() for name, values in target.items()} for target in targets]
    return default_collate(list(images)), arrays


def dataloader_v2(path: str, epochs: int, workers: int) -> Figures:
    aspect = BOX_SIZE[1] / BOX_SIZE[0]
    steps = [
        v2.RandomResizedCrop(BOX_SIZE, (BOX_CROP, 1), (aspect * 3 / 4, aspect * 4 / 3)),
        v2.RandomHorizontalFlip(),
        v2.SanitizeBoundingBoxes(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize([BOX_MEAN], [BOX_STD], inplace=True),
        v2.ToPureTensor(),
    ]

    def make() -> DataLoader:
        dataset = VocImages(Path(path), v2.Compose(steps))
        return DataLoader(
            dataset,
            BOX_BATCH,
            shuffle=True,
            num_workers=workers,
            collate_fn=_collate,
            persistent_workers=workers > 0,
        )

    return passes(make, epochs, tuple(sorted([3, *BOX_SIZE])))


if __name__ == "__main__":
    serve(dataloader_v2)
