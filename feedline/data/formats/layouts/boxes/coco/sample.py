"""The built-in sample in COCO's layout, with boxes and masks."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from feedline.data.formats.layouts.boxes.sample import box_scenes
from feedline.data.formats.sample_data import SHAPES

#: The noise is darker than this, and the shapes are brighter.
_BRIGHTNESS = 100


def write_coco(folder: Path) -> Path:
    from faster_coco_eval.core import mask

    root = folder / "scenes"
    for name in ("annotations", "images"):
        (root / name).mkdir(parents=True, exist_ok=True)
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for image_id, (stem, image, boxes) in enumerate(box_scenes(), 1):
        image.save(root / "images" / f"{stem}.png")
        size = {"width": image.width, "height": image.height}
        images.append({"id": image_id, "file_name": f"{stem}.png", **size})
        is_bright = np.asarray(image)[..., 0] > _BRIGHTNESS
        for name, left, top, right, bottom in boxes:
            pixels = np.zeros(is_bright.shape, np.uint8, order="F")
            pixels[top:bottom, left:right] = is_bright[top:bottom, left:right]
            runs = mask.encode(pixels)
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": image_id,
                    "category_id": SHAPES.index(name) + 1,
                    "bbox": [left, top, right - left, bottom - top],
                    "segmentation": {"size": runs["size"], "counts": runs["counts"].decode()},
                    "area": int(pixels.sum()),
                    "iscrowd": 0,
                }
            )
    categories = [{"id": number, "name": name} for number, name in enumerate(SHAPES, 1)]
    content = {"images": images, "annotations": annotations, "categories": categories}
    (root / "annotations" / "instances_default.json").write_text(json.dumps(content), "utf-8")
    return root
