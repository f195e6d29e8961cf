"""Several runs together, further views of an image, and pictures of predictions."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import refusal, rows_of, write_folder, write_table
from PIL import Image
from torch import nn

import feedline
from feedline.commands.arguments import run_paths
from feedline.inference.ensemble import open_runs
from feedline.inference.trained_run import TrainedRun

QUICK = {"trainer.max_steps": 3, "loader.cache": "off", "loader.num_workers": 0}


def train(folder, settings, **objects):
    overrides = [f"{key}={value}" for key, value in (QUICK | settings).items()]
    return feedline.train([*overrides, f"hydra.run.dir={folder}"], **objects).folder


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Two folds on a table."""
    home = tmp_path_factory.mktemp("ensembles")
    write_table(home / "train.csv")
    write_table(home / "new.csv", 70)
    for fold in (0, 1):
        settings = {"dataset": "csv", "dataset.path": home / "train.csv", "split.folds": 2}
        train(home / "cv" / f"{fold}", settings | {"split.fold": fold})
    return home


@pytest.fixture(scope="module")
def numbers(tmp_path_factory):
    """Two runs whose columns, targets, scales and models all differ."""
    home, random = tmp_path_factory.mktemp("numbers"), np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(150, 2)), columns=["a", "b"])
    frame = frame.assign(low=frame["a"] + 0.5, high=1000 + 50 * frame["b"])
    mirrored = frame[:100].iloc[:, ::-1]
    return frame, [
        train(home / "one", {"dataset.target": "[low,high]"}, dataset=frame),
        train(home / "two", {"dataset.target": "[high,low]", "model": "mlp"}, dataset=mirrored),
    ]


def test_a_folder_of_folds_gives_the_mean_probability(cli, home):
    status, output = cli("predict", f"run={home}/cv", f"input={home}/new.csv")
    assert (status, "the mean of 2 runs" in output) == (0, True)
    one, two = (TrainedRun(home / "cv" / name).predict(home / "new.csv") for name in "01")
    written = pd.read_csv("predictions.csv")
    assert not np.allclose(one["probability_big"], two["probability_big"], atol=1e-3)
    mean = (one["probability_big"] + two["probability_big"]) / 2
    assert written["probability_big"].tolist() == pytest.approx(mean.tolist(), abs=1e-6)
    scores = json.loads(cli("evaluate", f"run={home}/cv", f"input={home}/new.csv", "--json")[1])
    truth = np.where(written["target"] == "big", mean, 1 - mean)
    assert scores["loss"] == pytest.approx(-np.log(truth).mean(), rel=1e-4)
    assert scores["accuracy"] == pytest.approx((written["prediction"] == written["target"]).mean())
    # In a list, a folder counts as much as a run.
    blend = open_runs([home / "cv", home / "cv" / "1"]).predict(home / "new.csv")
    expected = (mean + two["probability_big"]) / 2
    assert blend["probability_big"].tolist() == pytest.approx(expected.tolist(), abs=1e-6)


def test_folds_warn_once_and_of_their_own_data(cli, home):
    shutil.copy(home / "train.csv", "copy.csv")
    for path in (home / "train.csv", "copy.csv"):
        assert cli("evaluate", f"run={home}/cv", f"input={path}")[1].count("flatter") == 1
    pd.read_csv(home / "new.csv").assign(colour="pink").to_csv("pink.csv", index=False)
    alone = cli("predict", f"run={home}/cv/0", "input=pink.csv")[1]
    together = cli("predict", f"run={home}/cv", "input=pink.csv")[1]
    assert alone.count("Warning") == together.count("Warning") == 1


def test_what_needs_one_run_says_which_to_name(home):
    refusal(home / "cv", "holds 2 folds", f"run={home / 'cv' / '0'}", call=TrainedRun)


def test_targets_are_matched_by_name_and_averaged_in_their_units(numbers):
    frame, folders = numbers
    one, two = (open_runs(folder).predict(frame, interval=0.8) for folder in folders)
    together = open_runs(folders).predict(frame, interval=0.8)
    assert list(one) == list(together) != list(two)
    pd.testing.assert_frame_equal(
        together, ((one + two) / 2)[list(one)], check_dtype=False, atol=1e-4
    )


def test_runs_that_predict_other_things_are_refused(home, numbers):
    refusal([home / "cv", numbers[1][0]], "their tasks", "regression", call=open_runs)
    other = pd.read_csv(home / "train.csv").replace({"small": "tiny"})
    refusal([home / "cv", train("other", {}, dataset=other)], "classes", "tiny", call=open_runs)


def test_a_row_that_one_member_cannot_read_stays_blank(numbers):
    frame, (both_columns, _) = numbers
    only_a = train("a", {"dataset.target": "[low,high]", "dataset.drop": "b"}, dataset=frame)
    Path("new.csv").write_text("a,b\n1.5,2\n0.5,heavy\n-1,0.5\n")
    runs = open_runs([only_a, both_columns])
    predicted = runs.predict("new.csv", ["dataset.on_error=skip"])["prediction_low"]
    whole = runs.predict(pd.DataFrame({"a": [1.5, -1], "b": [2, 0.5]}))["prediction_low"]
    assert predicted.tolist() == pytest.approx([whole[0], np.nan, whole[1]], nan_ok=True)


@pytest.mark.parametrize("steps", ["null", 2])
def test_forecasts_from_windows_of_different_lengths(steps):
    frame = pd.DataFrame({"y": 10 + np.sin(np.arange(150) / 3) + np.arange(150) / 50})
    settings = {"dataset.steps": steps, "dataset.target": "y"}
    folders = [train(f"w{n}", settings | {"dataset.window": n}, dataset=frame) for n in (3, 5)]
    short, long = (open_runs(folder).predict(frame, interval=0.5) for folder in folders)
    together = open_runs(folders).predict(frame, interval=0.5)
    assert together.iloc[:, 0].tolist() == long.iloc[:, 0].tolist()
    for name in ("prediction", "lower", "upper"):
        mean = (short[name][-len(long) :].to_numpy() + long[name].to_numpy()) / 2
        assert together[name].tolist() == pytest.approx(mean.tolist(), rel=1e-5)
    assert open_runs(folders).evaluate(frame)["samples"] < 150


def test_the_folders_of_a_sweep_have_commas():
    for name in ("0_lr=1,model=cnn", "other"):
        Path(name).mkdir()
    assert run_paths("0_lr=1,model=cnn") == ["0_lr=1,model=cnn"]
    assert run_paths("[other, 0_lr=1,model=cnn,gone]") == ["other", "0_lr=1,model=cnn", "gone"]
    assert run_paths("['0_lr=1,model=cnn',other]") == ["0_lr=1,model=cnn", "other"]


def test_an_image_is_flipped_only_if_the_run_trained_so(cli, home):
    write_folder(Path("photos"))
    settings = {"dataset.path": "photos", "dataset": "imagefolder", "model": "mlp"}
    images = [Image.open(path) for path in sorted(Path("photos").glob("*/*"))[::10]]
    mirrored = [image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) for image in images]
    flipping = open_runs(train("flip", settings | {"augment.flip": True}))
    plain, other = (flipping.predict(given).iloc[:, 2:] for given in (images, mirrored))
    pd.testing.assert_frame_equal(
        flipping.predict(images, tta=True).iloc[:, 2:], (plain + other) / 2
    )

    shifting, seen = open_runs(train("shift", settings | {"dataset.image_size": 8})), []
    shifting.model.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].clone()))
    shifting.evaluate("photos", tta=True)
    assert torch.equal(seen[1][..., 1:, :], seen[0][..., :-1, :])
    assert not any(torch.equal(view, seen[0].flip(-1)) for view in seen)
    assert len(open_runs(["flip", "shift"]).predict(iter(images), tta=True)) == 3
    # This warning comes only as the images are decoded.
    Image.fromarray(np.full((12, 12), 999, np.uint16)).save("deep.png")
    assert cli("predict", "run=[flip,shift]", "input=deep.png")[1].count("than 8 bits") == 1

    train("none", settings | {"augment": "none"})
    assert "safe" in cli("predict", "run=none", "input=photos", "tta=true")[1]
    assert "no images" in cli("evaluate", f"run={home}/cv", f"input={home}/new.csv", "tta=true")[1]


class Brightness(nn.Module):
    """Finds a bright spot exactly, wherever a view moves it: as a mask, or as two points."""

    def __init__(self, gives_points):
        super().__init__()
        self.gives_points, self.unused = gives_points, nn.Parameter(torch.zeros(()))

    def forward(self, images):
        grey = images.mean(1) + 0 * self.unused
        if not self.gives_points:
            return torch.stack([torch.zeros_like(grey), 9 * (grey - 1)], 1)
        weights = (20 * grey).flatten(1).softmax(1).reshape(grey.shape)
        places = (torch.arange(grey.shape[1]) + 0.5) / grey.shape[1] * 2 - 1
        x, y = weights.sum(1) @ places, weights.sum(2) @ places
        return torch.stack([x - 0.25, y, x + 0.25, y], 1)


@pytest.fixture
def spots():
    lines = ["image,left_x,left_y,right_x,right_y"]
    for folder in ("images", "masks"):
        Path("d", folder).mkdir(parents=True)
    for number in range(10):
        pixels, x, y = np.zeros((32, 32), np.uint8), 6 + 2 * (number % 4), 8 + 2 * (number % 7)
        pixels[y : y + 4, x : x + 4] = 255
        for folder in ("images", "masks"):
            Image.fromarray(pixels).save(f"d/{folder}/{number}.png")
        lines.append(f"d/images/{number}.png,{x - 2.5},{y + 1.5},{x + 5.5},{y + 1.5}")
    Path("points.csv").write_text("\n".join(lines))


@pytest.mark.parametrize("flips", [True, False])
def test_points_and_masks_follow_each_view_back(cli, spots, flips):
    settings = {"dataset": "mapfile", "dataset.path": "points.csv", "augment.shift": 0.1}
    pairs = {"dataset.flip_pairs": "[[0,1]]"} if flips else {}
    run = open_runs(train("p", settings | pairs, model=Brightness(True)), Brightness(True))
    assert run.evaluate("points.csv", tta=True)["distance"] < 0.01
    run.predict("d/images/0.png", draw="drawn")
    picture = np.asarray(Image.open("drawn/0.prediction.png"))
    assert len({tuple(picture[10, x]) for x in (4, 8, 12, 25)}) == 4

    settings = {"dataset": "segmentation", "dataset.path": "d", "augment.flip": flips}
    folders = [
        train(f"m{size}", settings | {"dataset.image_size": size}, model=Brightness(False))
        for size in (16, 32)
    ]
    assert open_runs(folders[1], Brightness(False)).evaluate("d", tta=True)["miou"] == 1
    open_runs(folders, Brightness(False)).predict("d/images", tta=True, draw="masked")
    picture = np.asarray(Image.open("masked/0.prediction.png"))[:32, :32].astype(int)
    is_tinted = picture[..., 0] - picture[..., 2] > 50
    assert (is_tinted == (np.asarray(Image.open("d/masks/0.png")) > 0)).mean() > 0.99
    assert 12 <= is_tinted.sum() <= 20


def test_pictures_are_upright_and_replace_only_pictures(cli, home):
    write_folder(Path("photos"))
    train("run", {"dataset": "imagefolder", "dataset.path": "photos", "model": "mlp"})
    Path("new/a").mkdir(parents=True)
    exif = Image.Exif()
    exif[0x0112] = 6  # It is stored on its side.
    Image.new("RGB", (400, 300), "white").save("new/a/tall.jpg", exif=exif)
    Path("new/broken.png").write_bytes(b"none")
    shutil.copy("photos/b/010.png", "new/small.png")
    command = ["predict", "run=run", "input=new", "dataset.on_error=skip"]
    for _ in range(2):
        assert "Painted 2 images" in cli(*command, "draw=drawn")[1]
    assert [row["target"] for row in rows_of("predictions.csv")] == ["a", "", ""]
    tall = Image.open("drawn/a/tall.prediction.jpg")
    assert (tall.size, tall.getpixel((1, 1))[0] < 60) == ((300, 400), True)
    small = np.asarray(Image.open("drawn/small.prediction.png"))
    assert (small[:12, :12, 0] == np.asarray(Image.open("new/small.png"))).all()
    assert "did not paint" in cli(*command, "draw=photos")[1]
    assert "inside the input" in cli(*command, "draw=new/drawn")[1]
    assert "takes none" in cli("predict", f"run={home}/cv", f"input={home}/new.csv", "draw=x")[1]
