"""Images with their boxes in YOLO's text files."""

from collections.abc import Mapping
from pathlib import Path

from feedline import DatasetConfig, ImageFiles
from feedline.data.formats import box_scenes, holds_yolo, yolo_sources


def recognises(config: DatasetConfig) -> bool:
    return holds_yolo(config)


def sources(config: DatasetConfig) -> Mapping[str, ImageFiles]:
    return yolo_sources(config)


def write_sample(folder: Path) -> Path:
    root = folder / "scenes"
    for name in ("images", "labels"):
        (root / name).mkdir(parents=True, exist_ok=True)
    scenes = list(box_scenes())
    names = sorted({box[0] for _, _, boxes in scenes for box in boxes})
    for stem, image, boxes in scenes:
        image.save(root / "images" / f"{stem}.png")
        lines = [
            f"{names.index(name)} {(left + right) / 2 / image.width} "
            f"{(top + bottom) / 2 / image.height} {(right - left) / image.width} "
            f"{(bottom - top) / image.height}\n"
            for name, left, top, right, bottom in boxes
        ]
        (root / "labels" / f"{stem}.txt").write_text("".join(lines), "utf-8")
    (root / "data.yaml").write_text(f"train: images\nnames: [{', '.join(names)}]\n", "utf-8")
    return root
