import base64
import io
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import labelled_images, rows_of, write_folder
from PIL import Image
from tiny_encoder import seen, tiny_encoder

from feedline.audit.neighbours import look_alikes, of_length_one, outlier_scores
from feedline.audit.ridge import LeaveOneOutRidge


@pytest.fixture
def check(cli):
    def run(*overrides):
        status, output = cli("check", *overrides, "output=report")
        assert status == 0, output
        return json.loads(Path("report/check.json").read_bytes()), output

    return run


def listed(images, **columns):
    for index, image in enumerate(images):
        Image.fromarray(image).save(f"{index}.png")
    names = [f"{index}.png" for index in range(len(images))]
    pd.DataFrame({"image": names, **columns}).to_csv("list.csv", index=False)
    return ["dataset=mapfile", "dataset.path=list.csv"]


def pictures():
    page = Path("report/check.html").read_text("utf-8")
    found = re.findall(r'<img alt="([^"]*)" src="data:image/jpeg;base64,([^"]*)"', page)
    assert all(f">{name}</div>" in page for name, _ in found)
    return {name: np.array(Image.open(io.BytesIO(base64.b64decode(jpeg)))) for name, jpeg in found}


def test_swapped_labels_and_a_stray_come_first(check, monkeypatch):
    data = [*write_folder(Path("d"), ["=a", "<b>", "c"], 90), *tiny_encoder(monkeypatch)]
    Path("d/=a/003.png").rename("d/c/003.png")
    Path("d/c/080.png").rename("d/<b>/080.png")
    stripes = np.tile(np.repeat([0, 255], 6), (12, 1)).astype(np.uint8)
    Image.fromarray(stripes).save("d/c/stray.png")
    report, output = check(*data)
    issues = report["label_issues"]
    assert {(Path(one["id"]).name, one["label"], one["suggestion"]) for one in issues[:2]} == {
        ("003.png", "c", "=a"),
        ("080.png", "<b>", "c"),
    }
    assert (len(issues), issues[1]["flagged"], issues[3]["flagged"]) == (10, True, False)
    assert Path(report["outliers"][0]["id"]).name == "stray.png"
    assert "may well be wrong" in output
    assert {"003.png", "stray.png"} <= pictures().keys()
    assert 'Labelled <b class="flag">&lt;b&gt;' in Path("report/check.html").read_text("utf-8")
    rows = rows_of("report/check_samples.csv")
    worst = max(rows, key=lambda row: float(row["label_score"]))
    assert (len(rows), worst["id"]) == (91, issues[0]["id"])
    assert {row["label"] for row in rows} == {"'=a", "<b>", "c"}

    seen()
    report, output = check(*data, "model.pretrained=false")
    assert (report["label_issues"], report["outliers"], seen()) == (None, None, 0)
    assert "add experiment=finetune" in output
    assert not Path("report/check_samples.csv").exists()


def test_several_labels_and_numbers(check, monkeypatch):
    model = tiny_encoder(monkeypatch)
    images, bands = labelled_images(90)
    flags = {"top": (bands == 0) * 1, "edge": (bands != 1) * 1}
    flags["edge"][5] = 0
    report, _ = check(*listed(images, **flags), *model, "dataset.task=multilabel")
    first = report["label_issues"][0]
    assert (first["position"], first["label"], first["flagged"]) == (5, "top", True)
    assert set(first["suggestion"].split(", ")) == {"top", "edge"}

    heights = 1e12 + 10 * bands + np.random.default_rng(0).normal(size=90).round(1) / 2
    heights[[7, 70]] = 1e13, 1e12 + 0.5
    report, _ = check(*listed(images, height=heights), *model)
    first, second, third = report["label_issues"][:3]
    assert [first["position"], second["position"], third["flagged"]] == [7, 70, False]
    assert (second["label"], second["flagged"]) == ("1000000000000.5", True)
    assert float(second["suggestion"]) - 1e12 == pytest.approx(20, abs=3)


def test_masks_and_points_are_shown_and_have_outliers_only(check, monkeypatch):
    grey = np.full((12, 32, 32), 100, np.uint8)
    points = listed(grey, a_x=[8] * 12, a_y=[24] * 12)
    report, _ = check(*points, "dataset.task=keypoints", *tiny_encoder(monkeypatch))
    assert (report["label_issues"], len(report["outliers"])) == (None, 2)
    mask = np.zeros((32, 32), np.uint8)
    mask[20:28, 4:12] = 1
    shown = [pictures()["0.png"]]
    for folder, pixels in (("images", grey[0]), ("masks", mask)):
        Path("d", folder).mkdir(parents=True)
        for index in range(6):
            Image.fromarray(pixels).save(f"d/{folder}/{index}.png")
    check("dataset=segmentation", "dataset.path=d")
    for picture in (*shown, pictures()["0.png"]):
        coloured = np.argwhere(np.ptp(picture, axis=2) > 60)
        assert coloured.mean(axis=0) / picture.shape[:2] == pytest.approx([0.76, 0.26], abs=0.04)


def test_samples_without_files_are_named_by_position(check):
    images, labels = labelled_images()
    np.savez("d.npz", x=images, y=labels)
    check("dataset=tensors", "dataset.path=d.npz", "split.val=0")
    assert "sample 10" in pictures()


def test_leaving_one_out_equals_fitting_without_it():
    random = np.random.default_rng(0)
    vectors, targets = random.normal(size=(20, 30)), random.normal(size=(20, 2))
    targets += vectors[:, :2]
    halves = [(vectors[:7], targets[:7]), (vectors[7:], targets[7:])]
    ridge = LeaveOneOutRidge.fit(halves, (vectors, targets))
    others, their_targets = vectors[1:] - vectors[1:].mean(0), targets[1:]
    weights = np.linalg.solve(
        others.T @ others + ridge.penalty * np.eye(30), others.T @ their_targets
    )
    expected = (vectors[0] - vectors[1:].mean(0)) @ weights + their_targets.mean(0)
    np.testing.assert_allclose(ridge.predict(vectors, targets)[0], expected)


def test_neighbours_are_found_across_pieces(monkeypatch):
    monkeypatch.setattr("feedline.audit.neighbours._MOST_DRAWN", 40)
    monkeypatch.setattr("feedline.audit.neighbours._SAMPLES_AT_ONCE", 16)
    vectors = np.random.default_rng(0).normal(2, size=(200, 40))
    vectors[190], vectors[120], vectors[77] = vectors[50] + 0.01, vectors[99] + 0.3, -vectors[77]
    rows = of_length_one(vectors).__getitem__
    pairs = look_alikes(rows, np.arange(100), np.arange(100, 200))
    assert pairs.tolist() == [[50, 190], [99, 120]]
    assert outlier_scores(rows, 200).argmax() == 77
