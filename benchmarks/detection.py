"""Boxes and masks on public data, as parts of `make quality`."""

import io
import json
import os
import shutil
import subprocess
import time
from contextlib import redirect_stdout
from pathlib import Path
from xml.etree import ElementTree

from benchmarks.racing import peers_python
from benchmarks.workbench import PUBLIC, ROOT, start, train

BCCD = PUBLIC / "detection/bccd_voc"
CLASSES = ("Platelets", "RBC", "WBC")
WIDTH, HEIGHT = 640, 480
PEER_MINUTES = 9.5
#: The U-Net as it was at c2c3816.
PLAIN_UNET = ["model=unet", "dataset.image_size=128", "optimizer=adamw", "trainer.dice=0"]


def boxes(work: Path) -> None:
    _report_ours("experiment=finetune", ["experiment=finetune"], work)


def boxes_from_scratch(work: Path) -> None:
    _report_ours("Without a backbone", [], work)


def _report_ours(name: str, overrides: list[str], work: Path) -> None:
    run, cache, results = work / "run", work / "cache", work / "results.json"
    result, seconds = train([f"dataset.path={BCCD}", *overrides], run, cache)
    test_list = BCCD / "ImageSets/Main/test.txt"
    start(["predict", f"run={run}", f"input={test_list}", f"output={results}"], cache).wait()
    own = result["metrics"]
    print(
        f"BCCD, {name}: {_scored(results)} in {seconds:.0f} s. "
        f"The run says {own['test_map']:.4f} and {own['test_map50']:.4f}."
    )


def ultralytics(work: Path) -> None:
    """It starts from the weights in `$YOLO_WEIGHTS`, if that is set."""
    for part in ("train", "val", "test"):
        (work / "images" / part).mkdir(parents=True)
        (work / "labels" / part).mkdir(parents=True)
        for name, labelled in _labels(part).items():
            shutil.copy(BCCD / "JPEGImages" / name, work / "images" / part)
            lines = (
                f"{label} {(x + width / 2) / WIDTH} {(y + height / 2) / HEIGHT} "
                f"{width / WIDTH} {height / HEIGHT}\n"
                for label, (x, y, width, height) in labelled
            )
            (work / "labels" / part / name).with_suffix(".txt").write_text("".join(lines))
    description = {"path": str(work), "train": "images/train", "val": "images/val"}
    (work / "data.yaml").write_text(json.dumps(description | {"names": CLASSES}))
    weights = os.environ.get("YOLO_WEIGHTS", "yolo11n.yaml")
    python = os.environ.get("YOLO_PYTHON") or peers_python()
    command = [python, "-P", ROOT / "benchmarks/contenders/yolo.py", work, PEER_MINUTES, weights]
    began = time.perf_counter()
    subprocess.run(list(map(str, command)), check=True, cwd=work)
    seconds = time.perf_counter() - began
    print(f"BCCD, {Path(weights).name}: {_scored(work / 'results.json')} in {seconds:.0f} s")


def _labels(part: str) -> dict[str, list[tuple[int, list[float]]]]:
    """Each image's classes and COCO boxes. They are read here, so that no contender has a say."""
    labels: dict[str, list[tuple[int, list[float]]]] = {}
    for stem in (BCCD / "ImageSets/Main" / f"{part}.txt").read_text().split():
        labels[f"{stem}.jpg"] = []
        for entry in ElementTree.parse(BCCD / "Annotations" / f"{stem}.xml").iter("object"):
            left, top, right, bottom = (
                float(entry.findtext(f"bndbox/{side}", ""))
                for side in ("xmin", "ymin", "xmax", "ymax")
            )
            box = [left - 1, top - 1, right - left + 1, bottom - top + 1]
            labels[f"{stem}.jpg"].append((CLASSES.index(entry.findtext("name", "")), box))
    return labels


def _scored(results: Path) -> str:
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    labels = _labels("test")
    annotations = [
        {"image_id": image, "category_id": label + 1, "bbox": box, "area": 1, "iscrowd": 0}
        for image, labelled in labels.items()
        for label, box in labelled
    ]
    truth = COCO()
    truth.dataset = {
        "images": [{"id": image} for image in labels],
        "categories": [{"id": label + 1} for label in range(len(CLASSES))],
        "annotations": [entry | {"id": number} for number, entry in enumerate(annotations, 1)],
    }
    with redirect_stdout(io.StringIO()):
        truth.createIndex()
        scorer = COCOeval(truth, truth.loadRes(str(results)), "bbox")
        scorer.evaluate()
        scorer.accumulate()
        scorer.summarize()
    return f"test mAP {scorer.stats[0]:.4f}, mAP50 {scorer.stats[1]:.4f}"


def masks(work: Path) -> None:
    """The plain U-Net gets as long, by way of more epochs."""
    data = ["dataset=segmentation", f"dataset.path={PUBLIC / 'breast_ultrasound'}"]

    def report(name: str, overrides: list[str]) -> float:
        result, seconds = train([*data, *overrides], work / name.split()[0], work / "cache")
        tumour = result["per_class"]["255"]
        print(
            f"Ultrasound, {name}: mIoU {result['metrics']['val_miou']:.3f}, the tumour's IoU "
            f"{tumour['iou']:.3f}, in {seconds:.0f} s",
            flush=True,
        )
        return seconds

    seconds = report("experiment=finetune", ["experiment=finetune"])
    _, for_one = train([*data, *PLAIN_UNET, "trainer.max_epochs=1"], work / "1", work / "cache")
    _, for_three = train([*data, *PLAIN_UNET, "trainer.max_epochs=3"], work / "3", work / "cache")
    epochs = 1 + round((seconds - for_one) / (for_three - for_one) * 2)
    report(f"U-Net for {epochs} epochs", [*PLAIN_UNET, f"trainer.max_epochs={epochs}"])
