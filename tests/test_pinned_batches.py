"""The batches of every format, as the release of format version 1 made them."""

import hashlib
from pathlib import Path

import numpy as np
import pytest
from helpers import epoch, labelled_images
from PIL import Image

import feedline
from benchmarks import formats

DIGESTS = {
    "cifar": "e91b46b5da1cffc2",
    "csv": "ca8db115c424c14d",
    "excel": "ca8db115c424c14d",
    "feather": "ca8db115c424c14d",
    "imagefolder": "31b57f170f66b56e",
    "json": "ca8db115c424c14d",
    "mapfile": "31b57f170f66b56e",
    "mindrecord": "31b57f170f66b56e",
    "mnist": "31b57f170f66b56e",
    "parquet": "ca8db115c424c14d",
    "ptfiles": "31b57f170f66b56e",
    "python": "31b57f170f66b56e",
    "segmentation": "99e74a2621e192d5",
    "sqlite": "ca8db115c424c14d",
    "tensors": "31b57f170f66b56e",
    "tfrecord": "31b57f170f66b56e",
    "torchvision": "31b57f170f66b56e",
    "webdataset": "31b57f170f66b56e",
}
AUGMENT = ["augment=light", "augment.shift=0.2", "augment.flip=true"]


def write(name):
    images, labels = labelled_images(23, side=32 if name == "cifar" else 6)
    if name != "segmentation":
        return formats.write(name, Path.cwd(), images, labels)
    for folder, arrays in (("images", images), ("masks", images // 128)):
        Path("set", folder).mkdir(parents=True)
        for index, array in enumerate(arrays):
            Image.fromarray(array).save(f"set/{folder}/{index:02}.png")
    return ["dataset=segmentation", "dataset.path=set"]


@pytest.mark.parametrize("name", [*formats.FORMATS, "segmentation"])
def test_the_batches_of_a_format_stay_the_same(name):
    overrides = [*write(name), *AUGMENT, "loader.batch_size=4", "split.val=0.2", "seed=0"]
    digest = hashlib.sha256()
    for cache in ("auto", "off"):
        with feedline.load([*overrides, f"loader.cache={cache}"], uint8=True) as data:
            for ids, inputs, targets in (epoch(data.train, 1), epoch(data.val)):
                # Hundredths, so that the last bits of a float do not count.
                for values in (np.array(ids), inputs.double().numpy() * 100, targets.numpy()):
                    digest.update(np.rint(values).astype("<i8").tobytes())
    assert digest.hexdigest()[:16] == DIGESTS[name]
