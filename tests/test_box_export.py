"""An exported detector, and its script."""

import json
import runpy
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from box_helpers import scene, scenes
from export_helpers import Script
from PIL import Image

import feedline
from feedline.inference.export import Standalone, graph

TINY = ["model=detector", "model.width=4", "dataset.image_size=[32,64]", "trainer.device=cpu"]


@pytest.fixture(scope="module")
def folds(tmp_path_factory):
    folder = tmp_path_factory.mktemp("box_export") / "cv"
    settings = ["split.folds=2", "split.fold=all", "trainer.max_epochs=4"]
    feedline.train([*TINY, *settings, f"hydra.run.dir={folder}"], dataset=scenes(32))
    return folder


@pytest.fixture
def run(folds):
    return feedline.load_run(folds).members[0].folder


@pytest.fixture
def photos():
    Path("photos").mkdir()
    for number, size in enumerate([(90, 70), (48, 64), (100, 300)]):
        Image.fromarray(scene(number, size)[0]).save(f"photos/{number}.jpg")
    return "photos"


def assert_same_boxes(rows, run, *overrides):
    """Only the best few keep their order for sure, since the others' scores nearly tie."""
    found, expected = pd.DataFrame(rows), feedline.load_run(run).predict("photos", overrides)
    assert len(expected) and len(found) == pytest.approx(len(expected), rel=0.02)
    found, expected = (one.groupby("id").head(5).set_index("id") for one in (found, expected))
    pd.testing.assert_frame_equal(found, expected, atol=1e-3)


def test_the_onnx_graph_suppresses_and_cuts_and_its_script_equals_predict(run, photos, cli):
    scores = feedline.load_run(run).predict(photos).score.nlargest(6)
    cut = f"trainer.threshold={scores[-2:].mean()}"
    assert cli("export", f"run={run}", cut)[0] == 0
    rows = runpy.run_path("model_predict.py")["predict"](photos)
    assert len(rows) == 5
    assert_same_boxes(rows, run, cut)

    about = json.loads(Path("model.onnx.json").read_bytes())
    session = onnxruntime.InferenceSession("model.onnx", providers=["CPUExecutionProvider"])
    (detections,) = session.run(None, {"input": np.zeros((7, 3, 32, 64), np.float32)})
    assert detections.shape[::2] == (7, 6)
    assert about["outputs"][0]["shape"] == ["batch", *detections.shape[1:]]
    assert about["least_score"] == scores[-2:].mean()


def test_the_script_of_folds_writes_their_fused_boxes(folds, photos, monkeypatch):
    assert Script(monkeypatch, folds)(photos) is None
    assert_same_boxes(pd.read_csv("script.csv"), folds)


def test_an_export_without_any_box_is_still_compared(run):
    module = Standalone(feedline.load_run(run)).eval()

    def wrong(*inputs):
        detections, boxes, logits = module.with_steps(*inputs)
        return detections, boxes, logits + torch.tensor([0, 0.1])

    assert graph._difference(module, module.with_steps, 2) == 0
    assert graph._difference(module, wrong, 2) > 1e-3


def test_export_takes_only_a_number_as_its_threshold(run, cli):
    assert "takes a number" in cli("export", f"run={run}", "trainer.threshold=f1")[1]
    assert cli("export", f"run={run}", "trainer.threshold=2")[0] != 0
    assert not Path("model.onnx").exists()


@pytest.mark.filterwarnings("ignore")
def test_torchvisions_detector_is_refused_and_the_manuals_way_works(cli):
    settings = ["trainer.max_epochs=1", "dataset.image_size=[64,96]", "hydra.run.dir=outputs/RUN"]
    model = ["model=python", "model.factory=test_conventional_detectors:small_rcnn"]
    feedline.train([*settings, *model], dataset=scenes(8))
    status, output = cli("export", "run=outputs/RUN")[:2]
    assert status != 0 and "docs/own-detectors.md" in output

    page = (Path(__file__).parents[1] / "docs/own-detectors.md").read_text()
    code = page.partition("## ONNX")[2].split("```")[1].removeprefix("python")
    names = {"feedline": feedline, "torch": torch}
    exec(code, names)
    image = torch.from_numpy(scene(1, (64, 96))[0]).permute(2, 0, 1) / 255
    session = onnxruntime.InferenceSession("model.onnx", providers=["CPUExecutionProvider"])
    (expected,) = names["model"]([image])
    assert len(expected["boxes"])
    for name, values in expected.items():
        (actual,) = session.run([name], {"image": image.numpy()})
        np.testing.assert_allclose(actual, values.detach(), atol=1e-3)
