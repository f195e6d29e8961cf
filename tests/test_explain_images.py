"""`feedline explain` on images. The heat must lie on a patch whose place varies."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import write_file
from PIL import Image
from torch import nn

import feedline
from feedline.data.fields.saliency import activation_map

#: Of the images. Validation takes the square in the middle.
HEIGHT, WIDTH, PATCH = 32, 48, 6
#: It scores what is red against what is green, wherever that is.
MODULES = """
import numpy as np, torch
from torch import nn

class Colours(nn.Module):
    def __init__(self):
        super().__init__()
        self.unused, self.cells = nn.Parameter(torch.zeros(1)), nn.AvgPool2d(8)

    def forward(self, images):
        cells = self.cells((images - images.mean(1, keepdim=True)).relu_().square())
        return cells.mean((2, 3))[:, :2].flip(1) + 0 * self.unused

class WithTable(Colours):
    def forward(self, images, numbers):
        return super().forward(images) + 0.01 * numbers[:, :1] * torch.tensor([0, 1])

def pairs():
    stored = np.load("pairs.npz")
    rows = zip(stored["images"], stored["numbers"], stored["labels"])
    return [{"photo": image, "numbers": numbers, "label": label} for image, numbers, label in rows]
"""


def patched(count):
    """Grey noise with a green or a red patch, the labels, and each patch's x and y."""
    random = np.random.default_rng(0)
    images = random.integers(60, 120, (count, HEIGHT, WIDTH, 1), np.uint8).repeat(3, axis=3)
    labels = np.arange(count) % 2
    corners = random.integers(1, HEIGHT - PATCH, (count, 2)) + np.array([(WIDTH - HEIGHT) // 2, 0])
    for image, label, (x, y) in zip(images, labels, corners, strict=True):
        image[y : y + PATCH, x : x + PATCH] = (255, 0, 0) if label else (0, 255, 0)
    return images, labels, corners + PATCH / 2


def write_photos(count):
    images, labels, centres = patched(count)
    files = [
        Path("photos", ("green", "red")[label], f"{at}.png") for at, label in enumerate(labels)
    ]
    for file, image in zip(files, images, strict=True):
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(file)
    write_file("modules.py", MODULES)
    return files, labels, centres


def explained(cli, *arguments):
    status, printed = cli("explain", "run=run", *arguments, "output=why")
    assert status == 0, printed
    return pd.read_csv("why/heatmaps.csv")


def hottest(file):
    """The x and y of the strongest colour, in the original's pixels, and whether it is red."""
    scale = 320 / WIDTH
    painted = np.asarray(Image.open(Path("why", file)), float)[: round(HEIGHT * scale), 320:640]
    redness = painted[..., 0] - painted[..., 2]
    ys, xs = np.nonzero(np.abs(redness) > 0.8 * np.abs(redness).max())
    return np.array([xs.mean(), ys.mean()]) / scale, redness[ys, xs].mean() > 0


def numbers_of(rows):
    return [int(Path(str(name)).stem) for name in rows["id"]]


def check_heat(rows, centres, signs=None):
    places, are_red = zip(*map(hottest, rows["heatmap"]), strict=True)
    assert len(places) >= 4
    assert np.abs(places - centres[numbers_of(rows)]).max() < PATCH / 2 + 0.5
    if signs is not None:
        assert list(are_red) == signs[numbers_of(rows)].astype(bool).tolist()


@pytest.mark.parametrize(("size", "method"), [(32, "occlusion"), (128, "activations")])
def test_the_heat_is_on_the_patch_though_validation_crops(size, method, cli):
    _, labels, centres = write_photos(20)
    model = ["model=python", "model.factory=modules:Colours()", f"dataset.image_size={size}"]
    feedline.train(["dataset.path=photos", *model, "trainer.max_epochs=1", "hydra.run.dir=run"])
    rows = explained(cli, "input=photos", "samples=4")
    check_heat(rows, centres, labels)
    assert set(rows["method"]) == {method}
    assert rows["heatmap"].tolist() == [
        Path("heatmaps", *Path(name).parts[-2:]).as_posix() for name in rows["id"]
    ]
    assert Path("why/explain.html").read_text("utf-8").count("data:image/jpeg") == 4

    # Another explanation replaces the first one's pictures, and leaves the user's.
    write_file("why/heatmaps/red/mine.png", "mine")
    rows = explained(cli, "answer=green")
    check_heat(rows, centres, 1 - labels)
    pictures = {file.relative_to("why").as_posix() for file in Path("why").rglob("*.png")}
    assert pictures == {*rows["heatmap"], "heatmaps/red/mine.png"}
    status, printed = cli("explain", "run=run", "output=photos/why")
    assert status == 1 and "lies inside" in printed and not Path("photos/why").exists()


def test_a_trained_cnn_looks_at_the_patch(cli):
    _, labels, centres = write_photos(80)
    overrides = ["dataset.image_size=16", "loader.batch_size=16", "trainer.max_epochs=6"]
    feedline.train(["dataset.path=photos", *overrides, "augment=none", "hydra.run.dir=run"])
    check_heat(explained(cli, "samples=4"), centres, labels)


FINDER = """
import torch
from torch import nn

class Finder(nn.Module):
    def __init__(self):
        super().__init__()
        self.unused = nn.Parameter(torch.zeros(1))

    def forward(self, images):
        weights = (5 * images.std(1)).flatten(1).softmax(1).view_as(images[:, 0])
        ys, xs = (torch.linspace(-1, 1, side) for side in images.shape[2:])
        return torch.stack([weights.sum(1) @ xs, weights.sum(2) @ ys], 1) + 0 * self.unused
"""


def test_points_depend_on_the_patch(cli):
    files, _, centres = write_photos(20)
    write_file("finder.py", FINDER)
    pd.DataFrame({"image": files, "x": centres[:, 0], "y": centres[:, 1]}).to_csv(
        "points.csv", index=False
    )
    data = ["dataset=mapfile", "dataset.path=points.csv", "dataset.task=keypoints"]
    model = ["model=python", "model.factory=finder:Finder()", "trainer.max_epochs=1"]
    feedline.train([*data, *model, "hydra.run.dir=run"])
    rows = explained(cli)
    places = [hottest(file)[0] for file in rows["heatmap"]]
    assert np.abs(places - centres[numbers_of(rows)]).max() < PATCH


def test_several_inputs_get_their_shares_and_their_own_explanations(cli):
    images, labels, centres = patched(30)
    np.savez("pairs.npz", images=images, labels=labels, numbers=torch.randn(30, 2))
    write_file("modules.py", MODULES)
    data = ["dataset=python", "dataset.factory=modules:pairs()", "dataset.image_size=32"]
    model = ["model=python", "model.factory=modules:WithTable()", "trainer.max_epochs=1"]
    feedline.train([*data, *model, "hydra.run.dir=run"])
    check_heat(explained(cli, "background_rows=4"), centres, labels)
    ranking = pd.read_csv("why/importance.csv")
    assert ranking["column"].tolist() == ["photo", "numbers[0]", "numbers[1]"]
    assert ranking["input"].tolist() == ["photo", "numbers", "numbers"]
    assert ranking["importance"][1] > ranking["importance"][2] == 0
    assert "Each input's share" in Path("why/explain.html").read_text("utf-8")


class Wrapped(nn.Module):
    def __init__(self, change):
        super().__init__()
        self.change = change
        self.body = nn.Sequential(nn.Conv2d(3, 8, 16, 16), nn.ReLU(inplace=True))

    def forward(self, images):
        return self.body(self.change(images)).mean((1, 2, 3))


@pytest.mark.parametrize(
    ("change", "is_usable"),
    [
        (lambda images: images, True),
        (lambda images: nn.functional.interpolate(images, scale_factor=2), True),
        (lambda images: images.flip(3), False),
        (lambda images: images.transpose(2, 3), False),
        (lambda images: images[..., 16:-16, 16:-16], False),
        (lambda images: images.detach(), False),
    ],
)
def test_activations_are_used_only_where_they_lie_as_the_pixels_do(change, is_usable):
    model = Wrapped(change).requires_grad_(False)
    assert (activation_map(torch.randn(3, 128, 128), model, model) is not None) == is_usable


def test_masks_are_refused(cli):
    images, _, _ = patched(10)
    for number, image in enumerate(images):
        for folder, pixels in (("images", image), ("masks", np.uint8(image.max(2) == 255))):
            Path("scans", folder).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(f"scans/{folder}/{number}.png")
    overrides = ["dataset=segmentation", "dataset.path=scans", "dataset.image_size=16"]
    feedline.train([*overrides, "trainer.max_epochs=1", "hydra.run.dir=run"])
    status, printed = cli("explain", "run=run")
    assert status == 1 and "feedline predict" in printed and not list(Path().glob("outputs/*"))
