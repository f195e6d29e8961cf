"""Accuracy, speed beside the tutorial loop, and memory: `python -m benchmarks.core [PART ...]`."""

import csv
import io
import json
import os
import statistics
import subprocess
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil
import torch
from torch import nn
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

import feedline
from benchmarks.workbench import PUBLIC, fashion_pngs, large_csv, scratch, start, train
from feedline.reporting.tensorboard import Board

ROUNDS = 3


def accuracy(work: Path) -> None:
    overrides = [f"dataset.path={fashion_pngs()}", "model=cnn", "trainer.max_epochs=3"]
    result, seconds = train(overrides, work / "run", work / "cache")
    print(
        "Fashion-MNIST PNGs, cnn, 3 epochs, empty cache: test accuracy "
        f"{result['metrics']['test_accuracy']:.4f} in {seconds:.0f} s"
    )


def tutorial_rate(workers: int) -> float:
    """Samples per second in one epoch of the loop from PyTorch's tutorials."""
    steps = [transforms.Grayscale(), transforms.ToTensor(), transforms.Normalize(0.286, 0.353)]
    dataset = ImageFolder(fashion_pngs() / "train", transforms.Compose(steps))
    layers = [nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 10)]
    model = nn.Sequential(nn.Flatten(), *layers)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    began = time.perf_counter()
    for images, labels in DataLoader(dataset, 128, shuffle=True, num_workers=workers):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
    return len(dataset) / (time.perf_counter() - began)


def feedline_rate(work: Path, number: int) -> float:
    overrides = [f"dataset.path={fashion_pngs()}", "model=mlp", "model.hidden=[256,128]"]
    overrides += [
        "loader.batch_size=128",
        "augment=none",
        "trainer.max_epochs=2",
        "trainer.device=cpu",
    ]
    result, _ = train(overrides, work / f"run{number}", work / "cache")
    with (work / f"run{number}" / "metrics.csv").open() as file:
        return result["samples"]["train"] / float([*csv.DictReader(file)][-1]["train_seconds"])


def speed(work: Path) -> None:
    by_workers = {count: tutorial_rate(count) for count in range(min(os.cpu_count() or 1, 8) + 2)}
    best = max(by_workers, key=by_workers.__getitem__)
    print(
        "Tutorial loop by workers:",
        ", ".join(f"{count}: {rate:,.0f}/s" for count, rate in by_workers.items()),
    )
    pairs = [(feedline_rate(work, number), tutorial_rate(best)) for number in range(ROUNDS)]
    medians = []
    for name, rates in zip(
        ("feedline", f"tutorial, {best} workers"), zip(*pairs, strict=True), strict=True
    ):
        medians.append(statistics.median(rates))
        print(f"{name}: {medians[-1]:,.0f} samples/s ({min(rates):,.0f} to {max(rates):,.0f})")
    print(f"Ratio of the medians: {medians[0] / medians[1]:.1f}")


def peak_anonymous(process: subprocess.Popen) -> float:
    """In MB, with all its children. On Linux, resident memory less what files back."""
    peak = 0
    while process.poll() is None:
        with suppress(psutil.Error):
            parent = psutil.Process(process.pid)
            usage = [one.memory_info() for one in [parent, *parent.children(recursive=True)]]
            peak = max(peak, sum(one.rss - one.shared for one in usage))
        time.sleep(0.02)
    if process.returncode:
        sys.exit(f"This failed: {process.args!r}")
    return peak / 1e6


def memory(work: Path) -> None:
    path = large_csv()
    imports = "import time, feedline.training.run; time.sleep(1)"
    baseline = peak_anonymous(subprocess.Popen([sys.executable, "-c", imports]))
    print(
        f"CSV of 1,800,000 x 100 ({path.stat().st_size / 1e9:.2f} GB); the imports take "
        f"{baseline:.0f} MB"
    )
    for cache in ("auto", "off"):
        overrides = [
            "dataset=csv",
            f"dataset.path={path}",
            "trainer.max_epochs=1",
            f"loader.cache={cache}",
        ]
        began = time.perf_counter()
        peak = peak_anonymous(
            start(["train", *overrides, f"hydra.run.dir={work / cache}"], work / "cache")
        )
        score = json.loads((work / cache / "result.json").read_text())["metrics"]["val_accuracy"]
        print(
            f"loader.cache={cache}: {peak - baseline:.0f} MB more, "
            f"{time.perf_counter() - began:.0f} s, accuracy {score:.3f}"
        )


def logging(work: Path) -> None:
    spent = defaultdict[str, float](float)

    def timed(name: str) -> Callable[..., None]:
        method = getattr(Board, name)

        def call(*arguments: object) -> None:
            began = time.perf_counter()
            method(*arguments)
            spent[name] += time.perf_counter() - began

        return call

    each_epoch, once = (
        ("step", "row", "flush"),
        ("describe", "first_batch", "review", "hyperparameters"),
    )
    overrides = [
        f"dataset.path={fashion_pngs()}",
        "model=mlp",
        "augment=none",
        f"hydra.run.dir={work / 'run'}",
    ]
    methods: dict[str, Any] = {name: timed(name) for name in (*each_epoch, *once)}
    with (
        patch.multiple(Board, **methods),
        patch.dict(os.environ, FEEDLINE_CACHE=str(work / "cache")),
        redirect_stdout(io.StringIO()),
    ):
        result = feedline.train(overrides)
    share, seconds = (
        sum(spent[name] for name in each_epoch) / result.seconds,
        sum(spent[name] for name in once),
    )
    print(f"TensorBoard, MLP: {share:.2%} of each epoch, and {seconds:.2f} s once in a run")


def check(work: Path) -> None:
    began = time.perf_counter()
    start(["check", f"dataset.path={fashion_pngs()}", f"output={work}"], work / "cache").wait()
    found = json.loads((work / "check.json").read_text())["duplicates"]
    counts = ", ".join(f"{one['count']:,} {kind}" for kind, one in found.items())
    print(
        f"feedline check on 70,000 PNGs, empty cache: {time.perf_counter() - began:.0f} s; {counts}"
    )


def public(work: Path) -> None:
    sets = {
        "flowers": [f"dataset.path={PUBLIC / 'flowers/images'}"],
        "penguins": [
            "dataset=csv",
            f"dataset.path={PUBLIC / 'penguins/penguins.csv'}",
            "dataset.target=species",
        ],
        "telco": ["dataset=csv", f"dataset.path={PUBLIC / 'telco_churn/Telco-Customer-Churn.csv'}"],
    }
    if not PUBLIC.is_dir():
        print("Skipped the public files: FEEDLINE_PUBLIC_DATA names no folder.")
        return
    for name, overrides in sets.items():
        result, seconds = train(overrides, work / name, work / "cache")
        with feedline.load([*overrides, "loader.cache=off"]) as data:
            labels = Counter(label for _, targets in data.val for label in targets.tolist())
        majority = max(labels.values()) / labels.total()
        print(
            f"{name}: validation accuracy {result['metrics']['val_accuracy']:.3f}, majority "
            f"{majority:.3f}, {seconds:.0f} s"
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (accuracy, speed, memory, logging, check, public)}
    for chosen in sys.argv[1:] or parts:
        with scratch() as folder:
            parts[chosen](Path(folder))
