"""Kills training at seeded moments, and resumes it: `python -m benchmarks.resume [KILLS]`."""

import csv
import random
import shutil
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
import torch

from benchmarks import formats
from benchmarks.workbench import fashion_arrays, scratch, start

SETTINGS = [
    *(
        "model=mlp",
        "model.hidden=[64]",
        "model.dropout=0.2",
        "model.batch_norm=true",
        "augment=strong",
    ),
    *(
        "loader.batch_size=16",
        "trainer.max_epochs=3",
        "trainer.checkpoint_every=7",
        "trainer.threads=1",
    ),
    "resume=auto",
]


def begun(overrides: list[str], folder: Path, work: Path) -> subprocess.Popen:
    """A run with a cache of its own, from the moment that it has a folder."""
    process = start(
        ["train", *overrides, *SETTINGS, f"hydra.run.dir={folder}"],
        folder.with_suffix(".cache"),
        cwd=work,
    )
    while not folder.exists() and process.poll() is None:
        time.sleep(0.005)
    return process


def outcome(folder: Path) -> tuple[list, list]:
    weights = [
        torch.load(folder / "checkpoints" / name, weights_only=True)["model"]
        for name in ("last.pt", "best.pt")
    ]
    with (folder / "metrics.csv").open() as file:
        rows = [
            {key: one for key, one in row.items() if "seconds" not in key}
            for row in csv.DictReader(file)
        ]
    return [tensor.numpy().tobytes() for model in weights for tensor in model.values()], rows


def main(kills: int, work: Path) -> int:
    images, labels = (array[:1500] for array in fashion_arrays("train"))
    images = np.pad(images, [(0, 0), (2, 2), (2, 2)])
    cases = [formats.write(name, work, images, labels) for name in formats.FORMATS]
    cases += [
        [*cases[formats.FORMATS.index(name)], "loader.cache=off"] for name in ("csv", "tfrecord")
    ]
    unbroken = []
    for number, overrides in enumerate(cases[:kills]):
        process, began = begun(overrides, work / f"whole{number}", work), time.time()
        process.wait()
        seconds = (work / f"whole{number}" / "result.json").stat().st_mtime - began
        unbroken.append((outcome(work / f"whole{number}"), seconds))
    chance, moments, same = random.Random(0), Counter[str](), 0
    for number in range(kills):
        overrides, (expected, seconds) = cases[number % len(cases)], unbroken[number % len(cases)]
        folder = work / f"killed{number}"
        process = begun([*overrides, f"loader.num_workers={chance.randrange(3)}"], folder, work)
        # Half of them after the first checkpoint, since a small run spends long on its start.
        while number % 2 and not (folder / "checkpoints").exists() and process.poll() is None:
            time.sleep(0.005)
        time.sleep(chance.uniform(0, seconds / (1 + 2 * (number % 2))))
        process.kill()
        was_over = process.wait() == 0 or '"finished"' in "".join(
            map(Path.read_text, folder.glob("result.json"))
        )
        has_checkpoint = any(folder.glob("checkpoints/last*.pt"))
        moments[
            "after the end"
            if was_over
            else "in training"
            if has_checkpoint
            else "before a checkpoint"
        ] += 1
        failed = begun(
            [*overrides, f"loader.num_workers={chance.randrange(3)}"], folder, work
        ).wait()
        if not failed and outcome(folder) == expected:
            same += 1
            shutil.rmtree(folder)
        else:
            print(f"Kill {number} differs: {overrides}")
    print(
        f"{same} of {kills} resumed runs equal the unbroken one, bit for bit. Killed "
        f"{dict(moments)}"
    )
    return int(same < kills)


if __name__ == "__main__":
    with scratch() as name:
        sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 50, Path(name)))
