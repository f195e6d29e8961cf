import io
import json
import re
import time
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import numpy as np
import pytest
from helpers import result_of, rows_of, text_table
from PIL import Image
from tensorboard import program
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import feedline


def events(folder):
    return EventAccumulator(str(folder)).Reload()


def test_what_an_image_run_shows(folder):
    result = feedline.train(
        [*folder, "trainer.max_epochs=2", "optimizer.lr=0", "trainer.histograms=true"]
    )
    found = events(result.folder)
    tags = found.Tags()
    assert {
        "train/loss",
        "train/lr",
        "train/gradient_norm",
        "speed/samples_per_second",
        "speed/data_wait_share",
    } <= set(tags["scalars"])
    assert {
        "train/first_batch",
        "val/confusion_matrix",
        "val/most_confidently_wrong",
        "val/calibration",
    } <= set(tags["images"])
    # TensorBoard opens on the group that sorts first, and shows a picture 215 pixels high.
    assert min(tags["scalars"] + tags["images"]).startswith("Curves/")
    assert found.Scalars("Curves/val_accuracy") == found.Scalars("val/accuracy")
    assert found.Scalars("Curves/train_loss") == found.Scalars("train/epoch_loss")
    for tag in tags["images"]:
        (image,) = found.Images(tag)
        assert Image.open(io.BytesIO(image.encoded_image_string)).size == (600, 430)
    assert {"config/text_summary", "val/classes/text_summary", "pr/a"} <= set(tags["tensors"])
    assert "weights/head.weight" in tags["histograms"]
    logged = [event.value for event in found.Scalars("val/loss")]
    assert logged == pytest.approx(
        [float(row["val_loss"]) for row in rows_of(result.folder / "metrics.csv")]
    )


def test_a_profiler_trace_on_request(table):
    result = feedline.train([*table, "trainer.max_epochs=2", "trainer.profile=true"])
    assert "aten::linear" in (result.folder / "trace.json").read_text()


def test_regression_and_a_thousand_classes():
    result = feedline.train(
        text_table(
            "x,y\n" + "".join(f"{at}.5,{at}.25\n" for at in range(30)), "trainer.max_steps=1"
        )
    )
    assert "val/predicted_against_true" in events(result.folder).Tags()["images"]
    result = feedline.train(
        ["trainer.max_steps=1"], dataset=(np.ones((5000, 2)), np.arange(5000) % 1000)
    )
    (matrix,) = events(result.folder).Images("val/confusion_matrix")
    assert Image.open(io.BytesIO(matrix.encoded_image_string)).width < 1100
    assert next(result.folder.glob("events.*")).stat().st_size < 300_000
    page = (result.folder / "report.html").read_text("utf-8")
    assert "the 20 weakest of 1,000 classes" in page
    assert len(page) < 400_000
    assert len(result.per_class) == 1000
    assert "The 5 weakest of 1,000 classes" in (result.folder / "train.log").read_text()


@pytest.fixture
def served(cli, folder):
    """A real TensorBoard on a sweep of four runs."""
    cli(
        "train",
        "-m",
        *folder,
        "optimizer.lr=0.001,0.01",
        "model=mlp,cnn",
        "trainer.max_epochs=1",
        "hydra.sweep.dir=s",
    )
    board = program.TensorBoard()
    board.configure(logdir="s", host="127.0.0.1", port=0, load_fast="false", reload_interval=0)
    return board.launch()


def test_hparams_has_a_row_for_each_run(served):
    request = json.dumps(
        {"experimentName": "", "allowedStatuses": ["STATUS_SUCCESS"], "sliceSize": 99}
    )
    for _ in range(100):
        answer = build_opener(ProxyHandler({})).open(
            Request(
                f"{served}data/plugin/hparams/session_groups",
                request.encode(),
                {"Content-Type": "application/json"},
            )
        )
        if len(groups := json.load(answer).get("sessionGroups", [])) == 4:
            break
        time.sleep(0.1)
    assert len(groups) == 4
    for group in groups:
        shown = {one["name"]["tag"]: one["value"] for one in group["metricValues"]}
        assert shown["best/val_loss"] == pytest.approx(
            result_of(f"s/{group['name']}")["metrics"]["val_loss"]
        )
        assert group["name"].endswith(
            "lr={optimizer_lr},model={model}".format(
                optimizer_lr=group["hparams"]["optimizer.lr"], model=group["hparams"]["model"]
            )
        )


@pytest.mark.browser
def test_it_opens_on_the_curves(served, chromium):
    page = chromium.new_page()
    page.goto(served)
    assert page.locator("scalar-card").first.inner_text().startswith("Curves\n/train_loss")


@pytest.mark.browser
def test_hparams_in_a_browser(served, chromium):
    page = chromium.new_page()
    page.goto(f"{served}#hparams")
    table = page.locator("tf-hparams-table-view")
    for folder in Path("s").glob("*_*"):
        table.get_by_text(folder.name).wait_for()
        assert table.get_by_text(f"{result_of(folder)['metrics']['val_loss']:#.5g}").count()
    assert table.get_by_text(re.compile(r"\d_optimizer")).count() == 4
