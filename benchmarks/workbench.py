"""The data that benchmarks share, and how they start a run."""

import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image
from pyarrow import csv

ROOT = Path(__file__).resolve().parent.parent
WORK = Path(os.environ.get("FEEDLINE_BENCH", Path(tempfile.gettempdir(), "feedline-bench")))
# As Debian's package dataset-fashion-mnist installs it.
FASHION = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
PUBLIC = Path(os.environ.get("FEEDLINE_PUBLIC_DATA", ROOT.parent / "shared" / "data"))


def fashion_arrays(prefix: str) -> tuple[np.ndarray, np.ndarray]:
    def content(name: str, header: int) -> np.ndarray:
        packed = (FASHION / f"{prefix}-{name}-ubyte.gz").read_bytes()
        return np.frombuffer(gzip.decompress(packed), np.uint8, offset=header)

    return content("images-idx3", 16).reshape(-1, 28, 28), content("labels-idx1", 8)


def fashion_pngs() -> Path:
    folder = WORK / "fashion"
    if not (folder / ".done").exists():
        for part, prefix in (("train", "train"), ("test", "t10k")):
            for index, (image, label) in enumerate(zip(*fashion_arrays(prefix), strict=True)):
                (folder / part / str(label)).mkdir(parents=True, exist_ok=True)
                Image.fromarray(image).save(folder / part / str(label) / f"{index:05}.png")
        (folder / ".done").touch()
    return folder


def large_csv(rows: int = 1_800_000, columns: int = 100) -> Path:
    path = WORK / f"table-{rows}x{columns}.csv"
    if not path.exists():
        WORK.mkdir(parents=True, exist_ok=True)
        random, names = np.random.default_rng(0), [f"x{index}" for index in range(columns - 1)]
        weights = random.normal(size=columns - 1)
        with path.with_suffix(".partial").open("wb") as file:
            for start in range(0, rows, 50_000):
                values = random.normal(size=(columns - 1, min(50_000, rows - start))).round(4)
                table = pa.table([*values, (weights @ values > 0).astype(int)], [*names, "label"])
                csv.write_csv(table, file, csv.WriteOptions(include_header=not start))
        path.with_suffix(".partial").rename(path)
    return path


def start(arguments: list[str], cache: Path, cwd: Path | None = None) -> subprocess.Popen:
    return subprocess.Popen(
        [sys.executable, "-m", "feedline", *arguments],
        env=os.environ | {"FEEDLINE_CACHE": str(cache)},
        stdout=subprocess.DEVNULL,
        cwd=cwd,
    )


def train(overrides: list[str], folder: Path, cache: Path) -> tuple[dict[str, Any], float]:
    """result.json, and the seconds that the whole process took."""
    began = time.perf_counter()
    if start(["train", *overrides, f"hydra.run.dir={folder}"], cache).wait():
        sys.exit(f"This run failed: {overrides}")
    return json.loads((folder / "result.json").read_text()), time.perf_counter() - began


def scratch() -> tempfile.TemporaryDirectory:
    WORK.mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryDirectory(dir=WORK)


def run_parts(*parts: Callable[[Path], None]) -> None:
    """Those that the command line names, or all, each in an empty folder."""
    by_name = {part.__name__: part for part in parts}
    for chosen in sys.argv[1:] or by_name:
        with scratch() as folder:
            by_name[chosen](Path(folder))
        sys.stdout.flush()
