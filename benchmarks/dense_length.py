"""How long the default run on 500 images takes at worst: `python -m benchmarks.dense_length`.

The made-up objects are so small and thin that the images get the largest default size.
"""

import csv
import json
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from benchmarks.workbench import run_parts, train

PARTS = {"train": 500, "val": 100, "test": 50}
CLASSES, OBJECTS, SIDES = 11, 15, (576, 768)
_COLORS = np.random.default_rng(0).integers(0, 256, (CLASSES, 3), np.uint8)


def boxes(work: Path) -> None:
    _write_scenes(work, with_masks=False)
    _report("Boxes", [f"dataset.path={work / 'data'}"], work)


def masks(work: Path) -> None:
    _write_scenes(work, with_masks=True)
    _report("Masks", ["dataset=segmentation", f"dataset.path={work / 'data'}"], work)


def _report(title: str, data: list[str], work: Path) -> None:
    for name, overrides in (("finetune", ["experiment=finetune"]), ("no backbone", [])):
        run = work / name.replace(" ", "_")
        _, seconds = train([*data, *overrides], run, work / f"{run.name}_cache")
        with (run / "metrics.csv").open() as file:
            epochs = len(list(csv.DictReader(file)))
        print(f"{title}, {name}: {epochs} epochs in {seconds:.0f} s", flush=True)


def _write_scenes(work: Path, *, with_masks: bool) -> None:
    random = np.random.default_rng(0)
    for part, count in PARTS.items():
        images = work / "data" / part / "images"
        labels = images.with_name("masks" if with_masks else "labels")
        images.mkdir(parents=True)
        labels.mkdir()
        for number in range(count):
            mask, lines = _scene(random)
            Image.fromarray(_COLORS[np.asarray(mask)]).save(images / f"{number}.jpg")
            if with_masks:
                mask.save(labels / f"{number}.png")
            else:
                (labels / f"{number}.txt").write_text("\n".join(lines))
    if not with_masks:
        description = {part: f"{part}/images" for part in PARTS} | {"nc": CLASSES}
        (work / "data" / "data.yaml").write_text(json.dumps(description))


def _scene(random: np.random.Generator) -> tuple[Image.Image, list[str]]:
    """An upright or a lying mask with small frames in it, and their boxes as YOLO's lines."""
    size = random.permutation(SIDES)
    mask, lines = Image.new("L", tuple(size.tolist())), []
    for label in random.integers(1, CLASSES, OBJECTS).tolist():
        sides = random.integers(20, 80, 2)
        start = random.integers(0, size - sides)
        ImageDraw.Draw(mask).rectangle([*start, *(start + sides)], outline=label, width=4)
        shares = [*((start + sides / 2) / size), *(sides / size)]
        lines.append(" ".join(map(str, [label, *shares])))
    return mask, lines


if __name__ == "__main__":
    run_parts(boxes, masks)
