"""Images beside other inputs: missing ones, and several in one sample."""

import numpy as np
import pytest
import torch
from helpers import checkpoint, load_plain, refusal, train_until, write_file
from PIL import Image

import feedline
from feedline.data.fields.image.model_input import ImageInput
from feedline.data.loading import resident
from feedline.reporting.summary import describe_data

FORMAT = """
import numpy as np
from feedline import Field, IndexedSource

class Listed(IndexedSource):
    def __init__(self, path):
        self.files = [path]
        header, *self.rows = (line.split(",") for line in open(path).read().splitlines())
        self.header = header
        kinds = {"x": "numbers", "y": "categories"}
        self.fields = [
            Field(name, kinds.get(name, "image"), "target" if name == "y" else "input")
            for name in header
        ]

    def __len__(self):
        return len(self.rows)

    def read(self, positions):
        columns = zip(*(self.rows[position] for position in positions))
        return {
            name: np.array(cells, float) if name == "x" else [cell or None for cell in cells]
            for name, cells in zip(self.header, columns)
        }

def sources(config):
    return {"train": Listed(config.path)}
"""
COUNT = 12


def noise(seed, shape=(10, 10, 3), dtype=np.uint8):
    return np.random.default_rng(seed).integers(1, np.iinfo(dtype).max, shape, dtype)


def listed(*, with_number=True, path="rows.csv", **columns):
    """Each column has pixels, or None, for each sample."""
    write_file("datasets/listed.py", FORMAT)
    write_file("conf/dataset/listed.yaml", "format: listed\n")
    cells = {}
    for name, images in columns.items():
        cells[name] = [
            "" if image is None else f"{name}{at}.png" for at, image in enumerate(images)
        ]
        for file, image in zip(cells[name], images, strict=True):
            if file:
                Image.fromarray(image).save(file)
    count = len(images)
    if with_number:
        cells["x"] = list(map(str, range(count)))
    cells["y"] = ["ab"[at % 2] for at in range(count)]
    write_file(path, "\n".join(map(",".join, [cells, *zip(*cells.values(), strict=True)])))
    return ["dataset=listed", f"dataset.path={path}"]


def with_gaps(gaps, shape=(10, 10, 3), dtype=np.uint8):
    return [None if at in gaps else noise(at, shape, dtype) for at in range(COUNT)]


def inputs_of(loader, place=0):
    """In source order."""
    batches = list(loader.batches(epoch=0))
    order = torch.cat([batch.ids for batch in batches]).argsort()
    return torch.cat([batch.inputs[place] for batch in batches])[order]


def blank_rows(images):
    return (~images.flatten(1).any(1)).nonzero().flatten().tolist()


def summary(data):
    titles = ("Images", "Normalised", "Augmented", "Missing")
    return [f"{title} {text}" for title, text in describe_data(data) if title in titles]


def mirrored(image):
    return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)


@pytest.mark.parametrize(
    ("shape", "dtype", "overrides"),
    [
        ((10, 10, 3), np.uint8, ["augment=strong"]),
        ((10, 10, 3), np.uint8, ["loader.cache=off", "loader.batch_size=2"]),
        ((10, 10), np.uint8, ["dataset.image_size=original", "loader.batch_size=2"]),
        ((10, 10), np.uint16, ["dataset.image_size=6", "loader.batch_size=2"]),
        ((10, 10, 3), np.uint8, ["dataset.transform=test_mixed_images.mirrored"]),
    ],
)
def test_only_a_missing_image_is_zeros(shape, dtype, overrides):
    gaps = [0, 1, 2, 7]
    settings = [*listed(photo=with_gaps(gaps, shape, dtype)), *overrides, "split.val=0"]
    with feedline.load([*settings, "loader.shuffle=false"]) as data:
        assert blank_rows(inputs_of(data.train)) == gaps
        assert blank_rows(inputs_of(data.unaugmented("train"))) == gaps
        assert "Missing photo: 4 of 12 samples (33.3%) have no image" in summary(data)
        rows = data.access.reader.load(np.arange(COUNT))
        assert {image.dtype for image in data.inputs[0].viewable(rows)} == {np.dtype(np.uint8)}


def test_missing_images_change_neither_the_others_nor_the_statistics():
    images = with_gaps([0, 5])
    with_missing = inputs_of(load_plain(listed(photo=images)).train)
    present = [image for image in images if image is not None]
    without = inputs_of(load_plain(listed(other=present, path="whole.csv")).train)
    torch.testing.assert_close(with_missing[[1, 2, 3, 4, *range(6, COUNT)]], without)


def test_a_black_image_is_not_taken_for_a_missing_one():
    images = [None, np.zeros((10, 10, 3), np.uint8), noise(0), noise(1)]
    data = load_plain([*listed(photo=images), "dataset.mean=0", "dataset.std=1"])
    inputs = inputs_of(data.train)
    assert blank_rows(inputs.half()) == [0]
    assert inputs[1].max() < 0.1 / 255


def test_the_only_input_cannot_be_missing():
    refusal(listed(photo=with_gaps([3]), with_number=False), "sample 3: there is no image")


def test_a_column_without_any_image_is_refused(capsys):
    refusal(listed(photo=with_gaps(range(COUNT))), "no image in photo", "dataset.drop=photo")
    assert "taken to hold photos" in capsys.readouterr().err


def test_resident_samples_give_the_same_batches(monkeypatch):
    columns = listed(front=with_gaps([0, 4]), back=with_gaps([5]))
    settings = [*columns, "split.val=0", "augment.flip=true", "augment.color=0.2"]
    loader = feedline.load(settings).train
    expected = [inputs_of(loader, place) for place in (0, 1)]
    monkeypatch.setattr(resident, "room_on", lambda device: 2**30)
    data = feedline.load(settings)
    monkeypatch.delattr(ImageInput, "assemble")  # The samples are assembled already.
    for place in (0, 1):
        assert torch.equal(inputs_of(data.train, place), expected[place])


def test_each_column_has_its_own_crops_and_flips():
    images = with_gaps([])
    settings = [*listed(front=images, back=images), "split.val=0", "augment.flip=true"]
    data = feedline.load([*settings, "augment.crop=0.5"])
    assert not torch.equal(inputs_of(data.train, 0), inputs_of(data.train, 1))
    plain = data.unaugmented("train")
    assert torch.equal(inputs_of(plain, 0), inputs_of(plain, 1))
    older = feedline.load([*settings, "dataset.reading_version=2"])
    assert torch.equal(inputs_of(older.train, 0), inputs_of(older.train, 1))


def test_the_summary_names_each_column_and_says_what_they_share_once():
    columns = listed(front=with_gaps([]), back=with_gaps([]), plan=with_gaps([], (12, 8)))
    data = load_plain([*columns, "dataset.mean=0.5", "dataset.std=0.25"])
    assert [spec.shape for spec in data.spec.inputs[:3]] == [(3, 10, 10), (3, 10, 10), (1, 12, 8)]
    assert summary(data) == [
        "Images front, back: RGB, 10 x 10",
        "Normalised front, back: mean 0.5, 0.5, 0.5; std 0.25, 0.25, 0.25",
        "Images plan: grey, 12 x 8",
        "Normalised plan: mean 0.5; std 0.25",
        "Augmented none",
    ]


def test_a_run_resumes_exactly_and_predicts_without_any_image():
    columns = listed(front=with_gaps([0, 4]), plan=with_gaps([5], (12, 8)))
    settings = [*columns, "trainer.max_epochs=2", "loader.batch_size=4"]
    feedline.train([*settings, "hydra.run.dir=whole"])
    train_until(settings, 2)
    feedline.train(["resume=run"])
    whole, resumed = (checkpoint(folder)["model"] for folder in ("whole", "run"))
    assert all(torch.equal(whole[name], resumed[name]) for name in whole)

    listed(front=[None] * 3, plan=[None] * 3, path="new.csv")
    assert len(feedline.load_run("whole").predict("new.csv")) == 3
