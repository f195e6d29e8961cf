import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import needs_posix, write_folder
from PIL import Image


@pytest.fixture
def check(cli):
    def run(*overrides):
        status, _ = cli("check", *overrides, "output=report")
        return status, json.loads(Path("report/check.json").read_bytes())

    return run


def names(group):
    return sorted(Path(sample["place"]).name for sample in group["samples"])


def test_planted_duplicates_among_photos(check, public):
    shutil.copytree(public / "flowers/images", "d/train", copy_function=shutil.copyfile)
    first, second = sorted(Path("d/train").glob("*/*.jpg"))[:2]
    other = sorted(one.name for one in Path("d/train").iterdir() if one.is_dir())[1]
    for name in (first.parent.name, other):
        Path("d/val", name).mkdir(parents=True)
    shutil.copy(first, Path("d/val", first.parent.name, "copy.jpg"))
    with Image.open(second) as photo:
        photo.resize((photo.width // 2, photo.height // 2)).save(
            Path("d/val", other, "small.jpg"), quality=60
        )
    status, report = check("dataset.path=d")
    (exact,), (near,) = (report["duplicates"][kind]["groups"] for kind in ("exact", "near"))
    assert status == 0
    assert (names(exact), exact["across_split"], exact["labels_differ"]) == (
        [first.name, "copy.jpg"],
        True,
        False,
    )
    assert (names(near), near["labels_differ"]) == ([second.name, "small.jpg"], True)
    assert sum(report["images"]["modes"].values()) == 252


@needs_posix
def test_unreadable_files_fail_the_check_and_names_stay_text(check):
    overrides = write_folder(Path("d"), ["<script>alert(1)", "b"])
    Path("d/b/<img src=x>.png").write_bytes(b"no image")
    status, report = check(*overrides)
    page = Path("report/check.html").read_text("utf-8")
    assert (status, len(report["unreadable"]), report["images"]["sizes"]) == (1, 1, {"12 x 12": 30})
    assert "&lt;script&gt;alert(1)" in page
    assert "<script" not in page
    assert "<img src=x" not in page
    assert check(*overrides, "dataset.on_error=skip")[0] == 0
    assert check("dataset.path=nowhere")[0] == 1


def test_a_planted_leak_and_no_other(check, public):
    frame = pd.read_csv(public / "telco_churn/Telco-Customer-Churn.csv").sort_values("Churn")
    left = frame["Churn"] == "Yes"
    frame.assign(
        reason=left.map({True: "moved", False: ""}), refund=left * 200 + frame["tenure"], one=1
    ).to_csv("t.csv", index=False)
    _, report = check("dataset=csv", "dataset.path=t.csv", "dataset.target=Churn")
    assert [column["name"] for column in report["columns"] if column["leak"]] == [
        "refund",
        "reason",
    ]
    assert [column["name"] for column in report["columns"] if column["constant"]] == ["one"]
    assert {column["name"]: column["missing"] for column in report["columns"]}["TotalCharges"] == 11


def test_a_leak_in_regression_and_imbalance(check):
    rows = "".join(
        f"{at * 7 % 13},{at**2 * 1.1},{at**2 + 0.5},{'ab'[at > 95]}\n" for at in range(100)
    )
    Path("t.csv").write_text("noise,gross,net,kind\n" + rows)
    _, report = check("dataset=csv", "dataset.path=t.csv", "dataset.target=net")
    assert [column["name"] for column in report["columns"] if column["leak"]] == ["gross"]
    assert "Imbalance: a has 77" in check("dataset=csv", "dataset.path=t.csv")[1]["warnings"][0]
