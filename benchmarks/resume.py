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
    "model=mlp",
    "model.hidden=[64]",
    "model.dropout=0.2",
    "model.batch_norm=true",
    "augment=strong",
    "loader.batch_size=16",
    "trainer.max_epochs=3",
    "trainer.checkpoint_every=7",
    "trainer.threads=1",
    "resume=auto",
]
_POLL_SECONDS = 0.005


def start_run(overrides: list[str], folder: Path, work: Path) -> subprocess.Popen:
    """Start a run with a separate cache, and return once its folder exists."""
    process = start(
        ["train", *overrides, *SETTINGS, f"hydra.run.dir={folder}"],
        folder.with_suffix(".cache"),
        cwd=work,
    )
    while not folder.exists() and process.poll() is None:
        time.sleep(_POLL_SECONDS)
    return process


def outcome(folder: Path) -> tuple[list[bytes], list[dict[str, str]]]:
    """What must be equal after a resume: the saved weights, and the metrics without timings."""
    weights = [
        torch.load(folder / "checkpoints" / name, weights_only=True)["model"]
        for name in ("last.pt", "best.pt")
    ]
    with (folder / "metrics.csv").open() as file:
        rows = [
            {key: value for key, value in row.items() if "seconds" not in key}
            for row in csv.DictReader(file)
        ]
    return [tensor.numpy().tobytes() for model in weights for tensor in model.values()], rows


def _unbroken_run(overrides: list[str], folder: Path, work: Path) -> tuple[object, float]:
    """The outcome of a run that is left alone, and how many seconds it needs."""
    process = start_run(overrides, folder, work)
    began = time.time()
    process.wait()
    seconds = (folder / "result.json").stat().st_mtime - began
    return outcome(folder), seconds


def _wait_for_checkpoint(process: subprocess.Popen, folder: Path) -> None:
    while not (folder / "checkpoints").exists() and process.poll() is None:
        time.sleep(_POLL_SECONDS)


def _kill(process: subprocess.Popen, folder: Path) -> str:
    """Kill a run, and say how far it had come."""
    process.kill()
    exit_code = process.wait()
    result_file = folder / "result.json"
    if exit_code == 0 or (result_file.exists() and '"finished"' in result_file.read_text()):
        return "after the end"
    if any(folder.glob("checkpoints/last*.pt")):
        return "in training"
    return "before a checkpoint"


def main(kills: int, work: Path) -> int:
    images, labels = (array[:1500] for array in fashion_arrays("train"))
    images = np.pad(images, [(0, 0), (2, 2), (2, 2)])
    cases = [formats.write(name, work, images, labels) for name in formats.FORMATS]
    cases += [
        [*cases[formats.FORMATS.index(name)], "loader.cache=off"] for name in ("csv", "tfrecord")
    ]
    unbroken = [
        _unbroken_run(overrides, work / f"whole{number}", work)
        for number, overrides in enumerate(cases[:kills])
    ]
    generator = random.Random(0)
    kill_moments = Counter[str]()
    equal_count = 0

    def start_with_random_workers(overrides: list[str], folder: Path) -> subprocess.Popen:
        return start_run([*overrides, f"loader.num_workers={generator.randrange(3)}"], folder, work)

    for number in range(kills):
        overrides = cases[number % len(cases)]
        expected, seconds = unbroken[number % len(cases)]
        folder = work / f"killed{number}"
        process = start_with_random_workers(overrides, folder)
        # A small run spends much of its time starting, so every other kill waits for a checkpoint.
        if number % 2:
            _wait_for_checkpoint(process, folder)
            seconds /= 3
        time.sleep(generator.uniform(0, seconds))
        kill_moments[_kill(process, folder)] += 1
        exit_code = start_with_random_workers(overrides, folder).wait()
        if exit_code == 0 and outcome(folder) == expected:
            equal_count += 1
            shutil.rmtree(folder)
        else:
            print(f"Kill {number} differs: {overrides}")
    print(
        f"{equal_count} of {kills} resumed runs equal the unbroken one, bit for bit. Killed "
        f"{dict(kill_moments)}"
    )
    return 0 if equal_count == kills else 1


if __name__ == "__main__":
    with scratch() as name:
        sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 50, Path(name)))
