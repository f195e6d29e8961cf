import csv
import json
import os
import re
import signal
import subprocess
import sys
import tarfile
import time
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import feedline
from feedline.data.sampling.split import validation_mask
from feedline.training.step import TrainingStep

ROOT = Path(__file__).resolve().parent.parent
#: For signals, pipes, links, limits, a file's time of change, and names that Windows forbids.
needs_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX")


def labelled_images(count=30, classes=3, side=12):
    """Noise with a bright band whose place tells the class. Sorted by label."""
    labels = np.sort(np.arange(count) % classes)
    images = np.random.default_rng(0).integers(0, 100, (count, side, side), np.uint8)
    for image, label in zip(images, labels, strict=True):
        image[label * side // classes : (label + 1) * side // classes] += 150
    return images, labels


def write_folder(root, names="abc", count=30):
    for index, (image, label) in enumerate(zip(*labelled_images(count, len(names)), strict=True)):
        (root / names[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(root / names[label] / f"{index:03}.png")
    return [f"dataset.path={root}"]


def write_table(path, count=105):
    random = np.random.default_rng(0)
    rows = [["size", "weight", "colour", "kind"]]
    for size, weight in random.normal(size=(count, 2)).round(3).tolist():
        colour = str(random.choice(["red", "green", "blue"]))
        rows.append([size, weight, colour, "big" if size + (colour == "red") > 0.3 else "small"])
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return ["dataset=csv", f"dataset.path={path}"]


def text_table(text, *overrides, name="t.csv"):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return ["dataset=csv", f"dataset.path={name}", *overrides]


def epoch(loader, number=0):
    """The ids, the inputs and the targets of one epoch."""
    batches = list(loader.batches(epoch=number))
    inputs = torch.cat([batch.inputs for batch in batches])
    targets = None if batches[0].targets is None else torch.cat([one.targets for one in batches])
    return torch.cat([batch.ids for batch in batches]).tolist(), inputs, targets


def ids(loader, number=0):
    return [position for batch in loader.batches(epoch=number) for position in batch.ids.tolist()]


def sides(positions, *arguments):
    validates = validation_mask(positions, *arguments)
    return positions[~validates], positions[validates]


def load_plain(overrides, **objects):
    """Everything, in source order, as validation would see it."""
    return feedline.load(
        [*overrides, "split.val=0", "loader.shuffle=false", "augment=none"], **objects
    )


def pixels(overrides):
    _, inputs, _ = epoch(load_plain([*overrides, "dataset.mean=0", "dataset.std=1"]).train)
    return (inputs * 255).round().to(torch.uint8).permute(0, 2, 3, 1).numpy()


def with_slashes(text):
    """A path, or a message that names one, as it reads on every system but Windows."""
    return text.replace(os.sep, "/")


def refusal(overrides, *expected, call=feedline.load, **objects):
    with pytest.raises(feedline.FeedlineError) as caught:
        call(overrides, **objects)
    for text in expected:
        assert with_slashes(text) in with_slashes(str(caught.value)), str(caught.value)
    return str(caught.value)


def refused(overrides, *expected, **objects):
    return refusal(overrides, *expected, call=feedline.train, **objects)


def train_until(overrides, step, action=lambda: signal.raise_signal(signal.SIGTERM)):
    real = TrainingStep.__call__

    def call(self, batches, at, *arguments, **keywords):
        if at + 1 == step:
            action()
        return real(self, batches, at, *arguments, **keywords)

    with (
        pytest.MonkeyPatch.context() as patch,
        pytest.raises((KeyboardInterrupt, ZeroDivisionError)),
    ):
        patch.setattr(TrainingStep, "__call__", call)
        feedline.train([*overrides, "hydra.run.dir=run"])


def write_file(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(text.encode())


def write_examples(page):
    """Each code block of a page of the manual that begins with its file's name."""
    text = (ROOT / "docs" / page).read_text("utf-8")
    for path, content in re.findall(r"```\w+\n# (\S+)\n(.*?)```", text, re.DOTALL):
        write_file(path, content)


def checkpoint(folder, name="last"):
    return torch.load(Path(folder, "checkpoints", f"{name}.pt"), weights_only=True)


def rows_of(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def result_of(folder):
    return json.loads(Path(folder, "result.json").read_bytes())


def unpack_stored_runs(folder):
    """The runs of format version 1, as if they had been written in `folder`."""
    with tarfile.open(ROOT / "tests" / "fixtures" / "version1_runs.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    written_in = json.loads((folder / "expected.json").read_bytes())["written_in"]
    for file in folder.glob("*/**/.hydra/config.yaml"):
        write_file(file, file.read_text("utf-8").replace(written_in, folder.as_posix()))


def start(*arguments, launcher=(), **options):
    command = [sys.executable, *launcher, str(ROOT / "train.py"), *map(str, arguments)]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )


def importing_from(folder):
    """The environment for a process that looks in `folder` first. What is set already stays."""
    folders = filter(None, [str(folder), os.environ.get("PYTHONPATH")])
    return os.environ | {"PYTHONPATH": os.pathsep.join(folders)}


def finish(process, status=0):
    try:
        output, _ = process.communicate(timeout=240)
    finally:
        process.kill()
    assert process.returncode == status, output
    return output


def wait_for(condition, process):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.005)


def parcels(rows=60, **columns):
    """A DataFrame of two numbers, then these columns, then `kind`. A short list is repeated."""
    random = np.random.default_rng(1)
    values = {
        "size": random.normal(size=rows).round(3),
        "weight": random.normal(size=rows).round(3),
    }
    kind = columns.pop("kind", ["big", "small"])
    for name, column in (values | columns | {"kind": kind}).items():
        values[name] = list(islice(cycle(column), rows)) if isinstance(column, list) else column
    return pd.DataFrame(values)


def input_names(data):
    spec = data.spec.inputs[0]
    return [*spec.numbers, *dict(spec.categories)]


def split_sizes(data):
    return [data.samples[split] for split in ("train", "val", "test")]
