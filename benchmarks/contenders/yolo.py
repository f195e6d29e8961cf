"""Trains ultralytics' smallest model for some minutes, and writes its boxes as COCO's results.

It runs as a script in the peers' environment, since ultralytics is under the AGPL.
"""

import json
import os
import sys
from pathlib import Path


def main(folder: Path, minutes: float, weights: str) -> None:
    """`folder` has data.yaml. `weights` is a file, or an architecture's YAML for random ones."""
    settings = folder / "settings"
    (settings / "Ultralytics").mkdir(parents=True, exist_ok=True)
    # With these, it reports to nobody, and fetches neither packages nor a font.
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_CONFIG_DIR=str(settings))
    (settings / "Ultralytics" / "Arial.ttf").touch()
    cores = len(os.sched_getaffinity(0))
    os.environ["OMP_NUM_THREADS"] = str(cores)

    import torch
    from ultralytics import YOLO

    model = YOLO(weights)
    # It would leave one core idle.
    model.add_callback("on_train_start", lambda _: torch.set_num_threads(cores))
    # Its default of 640 pixels and a step for each 64 images would give only a few dozen steps.
    model.train(
        data=folder / "data.yaml",
        time=minutes / 60,
        imgsz=320,
        batch=8,
        nbs=8,
        cache="ram",
        val=False,
        plots=False,
        amp=False,
        device="cpu",
        project=folder / "runs",
    )
    results = []
    for found in model.predict(folder / "images/test", imgsz=320, conf=0.001, stream=True):
        for left, top, right, bottom, score, label in found.boxes.data.tolist():
            box = {"bbox": [left, top, right - left, bottom - top], "score": score}
            results.append(
                {"image_id": Path(found.path).name, "category_id": int(label) + 1, **box}
            )
    (folder / "results.json").write_text(json.dumps(results))


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]), sys.argv[3])
