"""The same promises, for every format and every task in the registries."""

import multiprocessing
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from box_file_helpers import WRITERS, boxes_of
from graph_helpers import write_network, write_tu
from helpers import epoch, ids, labelled_images, pixels
from PIL import Image

import feedline
from benchmarks import formats
from benchmarks.workbench import FASHION, fashion_arrays
from feedline.config import groups
from feedline.doctor.examples import examples

# A change to this list would move samples across the split of every saved run.
VALIDATION = [1, 3, 9, 15, 20]
VALIDATION_OF_BOXES = [1, 3, 15, 19, 20]
PREDICTED = ("misses", "false_finds", "prediction", "probability", "loss")
DATASET = """
import numpy as np

class Images:
    def __init__(self):
        self.images, self.labels = np.load("python/data.npz").values()
    def __len__(self):
        return len(self.labels)
    def __getitem__(self, index):
        return self.images[index], self.labels[index]
"""


@pytest.fixture(params=["fork", "spawn"])
def start_method(request):
    if request.param not in multiprocessing.get_all_start_methods():
        pytest.skip(f"no {request.param} here")
    before = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method(request.param, force=True)
    yield request.param
    multiprocessing.set_start_method(before, force=True)


def test_every_format_is_covered():
    others = {"segmentation", "text", "clue", *WRITERS}
    others.add("graph")
    assert {*formats.FORMATS, *others} == set(groups.choices("dataset"))


@pytest.mark.parametrize("name", formats.FORMATS)
def test_each_sample_once_and_the_same_split(name, start_method):
    images, labels = labelled_images(23, side=32 if name == "cifar" else 6)
    overrides = formats.write(name, Path.cwd(), images, labels)
    for cache in ("auto", "off"):
        orders = []
        for workers in (0, 1, 3):
            settings = [
                f"loader.cache={cache}",
                f"loader.num_workers={workers}",
                "loader.batch_size=4",
            ]
            with feedline.load([*overrides, *settings]) as data:
                order, _, targets = epoch(data.train, 1)
                assert sorted(order + ids(data.val)) == list(range(23))
                assert ids(data.val) == VALIDATION
                assert targets.tolist() == labels[order].tolist()
                orders.append(order)
        assert orders[0] == orders[1] == orders[2]


def test_each_mask_once_and_the_same_split(start_method):
    images, _ = labelled_images(23)
    for folder, arrays in (("images", images), ("masks", images // 128)):
        Path("set", folder).mkdir(parents=True)
        for index, array in enumerate(arrays):
            Image.fromarray(array).save(f"set/{folder}/{index:02}.png")
    orders = set()
    for cache, workers in product(("auto", "off"), (0, 1, 3)):
        settings = [f"loader.cache={cache}", f"loader.num_workers={workers}", "augment=none"]
        with feedline.load(["dataset=segmentation", "dataset.path=set", *settings]) as data:
            order, _, masks = epoch(data.train, 1)
            assert sorted(order + ids(data.val)) == list(range(23))
            assert np.array_equal(masks, images[order] // 128)
            orders.add(tuple(order))
    assert len(orders) == 1


@pytest.mark.parametrize("name", WRITERS)
def test_each_image_with_boxes_once_and_the_same_split(name, start_method):
    overrides = [*WRITERS[name]("set", 23), "dataset.image_size=original", "augment=none"]
    for cache, workers in (("auto", 0), ("off", 1)):
        settings = [f"loader.cache={cache}", f"loader.num_workers={workers}", "loader.batch_size=4"]
        with feedline.load([*overrides, *settings]) as data:
            assert ids(data.val) == VALIDATION_OF_BOXES
            order = []
            for batch in data.train.batches(epoch=1):
                order += batch.ids.tolist()
                for position, target in zip(batch.ids.tolist(), batch.targets, strict=True):
                    corners = target["boxes"].round().tolist()
                    assert corners == [list(box[1:]) for box in boxes_of(position)]
            assert sorted(order + VALIDATION_OF_BOXES) == list(range(23))


@pytest.mark.parametrize("write", [write_network, write_tu])
def test_each_node_or_graph_once_and_the_same_split(write, start_method, monkeypatch):
    monkeypatch.setattr("feedline.data.formats.graphs.opening._LEAST_STORED_BYTES", 0)
    overrides = [*write(count=23), "dataset.neighbours=[2,2]", "loader.batch_size=4"]
    epochs = set()
    for cache, workers in product(("auto", "off"), (0, 3)):
        settings = [f"loader.cache={cache}", f"loader.num_workers={workers}"]
        with feedline.load([*overrides, *settings]) as data:
            order = ids(data.train, 1)
            assert sorted(order + ids(data.val)) == list(range(23))
            features = [batch.inputs["x"].numpy().tobytes() for batch in data.train.batches(1)]
            epochs.add((*order, *features))
    assert len(epochs) == 1


def test_user_code_runs_in_worker_processes(start_method):
    images, labels = labelled_images(23)
    formats.write("python", Path.cwd(), images, labels)
    Path("mine.py").write_text(DATASET)
    overrides = ["dataset=python", "dataset.factory=mine:Images", "loader.batch_size=4"]
    with feedline.load([*overrides, "loader.num_workers=1"]) as data:
        assert np.array_equal(epoch(data.train)[1], epoch(feedline.load(overrides).train)[1])
        assert ids(data.val) == VALIDATION
        assert multiprocessing.active_children()


@pytest.mark.skipif(not FASHION.is_dir(), reason="Fashion-MNIST is absent")
@pytest.mark.parametrize("name", formats.FORMATS)
def test_fashion_mnist_trains_and_has_the_same_pixels(name):
    images, labels = (array[:400] for array in fashion_arrays("t10k"))
    order = np.argsort(labels, kind="stable")
    images = np.pad(images[order], [(0, 0), (2, 2), (2, 2)])
    overrides = formats.write(name, Path.cwd(), images, labels[order])
    if name not in formats.TABLES:
        assert np.array_equal(pixels(overrides)[..., 0], images)
    result = feedline.train([*overrides, "model=mlp", "trainer.max_epochs=3", "augment=none"])
    assert result.metrics["val_accuracy"] > 0.55


@pytest.mark.parametrize("example", examples(), ids=str)
def test_every_task_has_folds_a_report_and_an_ensemble(example):
    source = example.source(60)
    folds = ["split.folds=2", "split.fold=all", "trainer.max_epochs=2", "loader.num_workers=0"]
    result = feedline.train([*example.overrides, *folds], dataset=source)
    oof = pd.read_csv(result.folder / "oof.csv")
    for number, name in enumerate(result.folds):
        validated = pd.read_csv(result.folder / name / "val_predictions.csv")
        own = oof[oof["fold"] == number].fillna("")
        given = [column for column in validated if not column.startswith(PREDICTED)]
        assert own[given].values.tolist() == validated[given].fillna("").values.tolist()
        assert (result.folder / name / "report.html").is_file()
    assert oof["loss"].min() >= 0
    assert result.baseline[result.score_name] is not None
    assert result.score_name in (result.folder / "report.html").read_text("utf-8")
    if not example.is_forecast:
        assert result.evaluate(source)["samples"] == len(oof) == 60
