"""Every format gives the same from a bucket, from the web and from an archive as from a folder."""

import json
import multiprocessing
import shutil
from pathlib import Path

import pytest
from box_file_helpers import WRITERS
from helpers import labelled_images, write_file, write_folder
from server_helpers import backdate, downloads

import feedline
from benchmarks import formats
from feedline.config import groups
from feedline.plugins.search import import_plugin
from feedline.runtime.transfer import map_tensors

FORMATS = sorted(groups.choices("dataset"))
FACTORY = """
import numpy as np

def samples(path):
    return tuple(np.load(f"{path}/data.npz").values())
"""


def written(name):
    """The overrides for a small data set below `bucket/set`."""
    root = Path("bucket/set")
    if name in formats.FORMATS:
        images, labels = labelled_images(23, side=32 if name == "cifar" else 6)
        overrides = formats.write(name, root, images, labels)
        if name == "python":
            write_file("from_path.py", FACTORY)
            return [
                "dataset=python",
                "dataset.factory=from_path:samples",
                f"dataset.path={root}/python",
            ]
        return overrides
    if name in WRITERS:
        return WRITERS[name](f"{root}/{name}", 23)
    (root / name).mkdir(parents=True)
    plugin = import_plugin(
        "datasets", groups.keys_of("dataset", name).get("format", name), "sources"
    )
    if name == "clue":
        lines = [{"sentence": f"第{at}句话", "label": str(100 + at % 2)} for at in range(20)]
        text = "".join(
            f"{json.dumps(line | {'label_desc': 'news', 'keywords': ''})}\n" for line in lines
        )
        for part in ("train", "dev"):
            write_file(root / name / f"{part}.json", text)
        return [f"dataset={name}", f"dataset.path={root / name}"]
    if name == "segmentation":
        write_folder(root / name / "images", "a", 9)
        shutil.copytree(root / name / "images", root / name / "masks")
        return [f"dataset={name}", f"dataset.path={root / name}"]
    return [f"dataset={name}", f"dataset.path={plugin.write_sample(root / name)}"]


def batches(overrides):
    with feedline.load([*overrides, "augment=none"]) as data:
        tensors = [(batch.inputs, batch.targets) for batch in data.train.batches(epoch=1)]
        return (
            data.config.dataset.format,
            data.samples,
            map_tensors(lambda one: one.nan_to_num().tolist(), tensors),
        )


def moved(overrides, place):
    return [override.replace("\\", "/").replace("=bucket/", f"={place}/") for override in overrides]


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_in_every_place(name, s3, web):
    overrides = [*written(name), "loader.num_workers=0"]
    expected = batches(overrides)
    shutil.make_archive("bucket/packed", "zip", "bucket", "set")
    backdate()
    assert batches(moved(overrides, s3.url)) == expected
    assert len(downloads(s3)) == len(set(downloads(s3))) > 0
    assert batches([*moved(overrides, web.url), "loader.cache=off"]) == batches(
        [*overrides, "loader.cache=off"]
    )
    assert batches(moved(overrides, f"{s3.url}/packed.zip")) == expected


@pytest.mark.parametrize("path", ["photos", "photos.zip"])
def test_workers_that_start_afresh_find_the_files(s3, path):
    local = write_folder(Path("bucket/photos"))
    shutil.make_archive("bucket/photos", "zip", "bucket/photos")
    settings = ["loader.cache=off", "loader.num_workers=1", "augment.transform=PIL.ImageOps:mirror"]
    expected = batches([*local, *settings])
    before = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method("spawn", force=True)
    try:
        assert batches([f"dataset.path={s3.url}/{path}", *settings]) == expected
    finally:
        multiprocessing.set_start_method(before, force=True)


def test_torchvision_gets_the_top_of_an_archive():
    overrides = written("torchvision")
    shutil.make_archive("packed", "gztar", "bucket/set/torchvision")
    assert batches([*overrides, "dataset.path=packed.tar.gz"]) == batches(overrides)
