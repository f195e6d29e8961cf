"""How many swapped labels, and how many stray images, `feedline check` ranks in its top tenth."""

import csv
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

import feedline
from benchmarks.workbench import PUBLIC, fashion_arrays, start
from feedline.audit.labels import OneClass, label_doubts
from feedline.audit.neighbours import of_length_one, outlier_scores
from feedline.training.setup.pretrained import pretrained_vectors

SWAPPED_SHARE, TOP_SHARE, SEEDS = 0.05, 0.1, 20
STRAYS, FASHION_SAMPLES = 3, 2000
ENCODERS = {
    "DINOv2-small": ["experiment=finetune"],
    "ResNet-18": ["experiment=finetune", "model=timm"],
}
#: Writes the images with the labels that it is given, and returns the overrides that read them.
Writer = Callable[[np.ndarray, Path], list[str]]


def label_errors(work: Path) -> None:
    """The command runs for the first seed. The others rank the features that it has stored."""
    os.environ["FEEDLINE_CACHE"] = str(work / "cache")
    sets = {"flowers": _flowers(), "ultrasound": _ultrasound(), "Fashion-MNIST": _fashion()}
    for encoder, recipe in ENCODERS.items():
        vectors_of = {}
        for name, (labels, write) in sets.items():
            noisy, swapped = _swapped(labels, seed=0)
            overrides = [*write(noisy, work), *recipe]
            shares = [_share_in_top(_ranking_of_command(overrides, work), swapped, len(labels))]
            with feedline.load(overrides) as data:
                vectors = of_length_one(pretrained_vectors(data).at(np.arange(len(labels))))
                target, stored = data.target, data.splits.index.targets
                assert target
                stored_of = np.array([stored[noisy == label][0] for label in np.unique(labels)])
            for seed in range(1, SEEDS):
                noisy, swapped = _swapped(labels, seed)
                stored = stored_of[noisy]
                scores = label_doubts(OneClass(target, stored), vectors.__getitem__, stored).scores
                shares.append(_share_in_top(np.argsort(-scores), swapped, len(labels)))
            print(
                f"{name}, {encoder}: {np.mean(shares):.3f} of the swapped labels in the top tenth; "
                f"least {min(shares):.2f}; {np.sum(np.array(shares) >= 0.9)} of {SEEDS} seeds "
                "reach 0.9",
                flush=True,
            )
            vectors_of[name] = vectors
        _strays(vectors_of, encoder)


def _strays(vectors_of: dict[str, np.ndarray], encoder: str) -> None:
    """A few images of each other set are put among those of one."""
    for name, own in vectors_of.items():
        shares = []
        for seed in range(SEEDS):
            random = np.random.default_rng(seed)
            others = [vectors for vectors in vectors_of.values() if vectors is not own]
            mixed = np.concatenate(
                [own, *(random.choice(other, STRAYS, False) for other in others)]
            )
            ranking = np.argsort(-outlier_scores(mixed.__getitem__, len(mixed)))
            shares.append(_share_in_top(ranking, np.arange(len(own), len(mixed)), len(mixed)))
        print(f"{name}, {encoder}: {np.mean(shares):.3f} of the strays in the top tenth")


def _swapped(labels: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The labels with some replaced by any other class, and which those are."""
    random, classes = np.random.default_rng(seed), labels.max() + 1
    rows = random.choice(len(labels), round(SWAPPED_SHARE * len(labels)), replace=False)
    noisy = labels.copy()
    noisy[rows] = (labels[rows] + random.integers(1, classes, len(rows))) % classes
    return noisy, rows


def _share_in_top(ranking: np.ndarray, planted: np.ndarray, count: int) -> float:
    return float(np.isin(planted, ranking[: int(TOP_SHARE * count)]).mean())


def _ranking_of_command(overrides: list[str], work: Path) -> np.ndarray:
    if start(["check", *overrides, f"output={work / 'report'}"], work / "cache").wait():
        sys.exit(f"This check failed: {overrides}")
    issues = json.loads((work / "report" / "check.json").read_bytes())["label_issues"]
    return np.array([issue["position"] for issue in issues])


def _listed(files: list[Path], names: list[str]) -> tuple[np.ndarray, Writer]:
    classes, labels = np.unique(names, return_inverse=True)

    def write(noisy: np.ndarray, work: Path) -> list[str]:
        lines = (f"{file}\t{name}\n" for file, name in zip(files, classes[noisy], strict=True))
        (work / "list.txt").write_text("".join(lines), "utf-8")
        return ["dataset=mapfile", f"dataset.path={work / 'list.txt'}"]

    return labels, write


def _flowers() -> tuple[np.ndarray, Writer]:
    files = sorted(PUBLIC.glob("flowers/images/*/*.jpg"))
    return _listed(files, [file.parent.name for file in files])


def _ultrasound() -> tuple[np.ndarray, Writer]:
    folder = PUBLIC / "breast_ultrasound"
    with (folder / "cases.csv").open(encoding="utf-8") as file:
        cases = list(csv.DictReader(file))
    files = [folder / case["image"] for case in cases]
    return _listed(files, [case["Classification"] for case in cases])


def _fashion() -> tuple[np.ndarray, Writer]:
    """The first of its test images. They have only 28 pixels a side, so 112 are plenty."""
    images, labels = (array[:FASHION_SAMPLES] for array in fashion_arrays("t10k"))

    def write(noisy: np.ndarray, work: Path) -> list[str]:
        np.savez(work / "fashion.npz", x=images, y=noisy)
        return ["dataset=tensors", f"dataset.path={work / 'fashion.npz'}", "dataset.image_size=112"]

    return labels.astype(int), write
