"""Boxes from `predict` and `evaluate`: of one run, of its views, and of several runs."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from box_helpers import CLASSES, Scenes, scene, scenes
from helpers import rows_of, write_file
from PIL import ExifTags, Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import feedline
from feedline import Field
from feedline.data.formats.images.source import ImageFiles
from feedline.inference.predicting.options import PredictOptions
from feedline.inference.predicting.submission import coco_results
from feedline.tasks.detection.fusion import fused, mismatch
from feedline.tasks.detection.geometry import iou

CORNERS = ["x_min", "y_min", "x_max", "y_max"]
CONFIDENT = "trainer.threshold=0.3"
#: Larger than the runs' images, and of another shape. The last one has no box.
NEW = {number: scene(number, (80, 120)) for number in range(100, 105)}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """One that has learnt the scenes, and a poor one on images of another size."""
    folder, source = tmp_path_factory.mktemp("box_runs"), scenes(40)
    source.fields = [source.fields[0], Field("boxes", "boxes", "target", CLASSES, (7, 3))]
    for name, size, epochs in (("good", "[48,64]", 8), ("poor", "[64,64]", 1)):
        settings = [f"dataset.image_size={size}", f"trainer.max_epochs={epochs}", "split.val=0"]
        settings += ["model=detector", "model.width=8", f"hydra.run.dir={folder / name}"]
        feedline.train(settings, dataset=source)
    return folder / "good", folder / "poor"


@pytest.fixture
def photos():
    Path("photos").mkdir()
    for number, (image, _) in NEW.items():
        Image.fromarray(image).save(f"photos/{number}.png")
    return "input=photos"


def best_overlap(frame, box):
    return float(iou(torch.tensor(frame[CORNERS].to_numpy()), torch.tensor(box)).max())


def coco_scores(results_file):
    boxes = [
        {"image_id": number, "category_id": (7, 3)[label], "iscrowd": 0, "area": 1}
        | {"bbox": [left, top, right - left, bottom - top]}
        for number, (_, true) in NEW.items()
        for (left, top, right, bottom), label in zip(true["boxes"], true["labels"], strict=True)
    ]
    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": number} for number in NEW],
        "categories": [{"id": 3}, {"id": 7}],
        "annotations": [box | {"id": number} for number, box in enumerate(boxes, 1)],
    }
    truth.createIndex()
    scorer = COCOeval(truth, truth.loadRes(results_file), "bbox")
    scorer.evaluate()
    scorer.accumulate()
    scorer.summarize()
    return scorer.stats[:2]


@pytest.mark.parametrize("is_pooled", [False, True])
def test_scoring_the_results_file_gives_the_figures_of_evaluate(runs, photos, cli, is_pooled):
    paths, options = (list(runs), ["tta=true"]) if is_pooled else ([runs[0]], [])
    names = ",".join(map(str, paths))
    assert cli("predict", f"run=[{names}]", photos, "output=x.json", *options)[0] == 0
    scores = feedline.load_run(paths).evaluate(Scenes(NEW.values()), options)
    assert [scores["map"], scores["map50"]] == pytest.approx(coco_scores("x.json"), abs=1e-6)
    assert scores["map50"] > 0.6
    assert ("loss" in scores) != is_pooled


def test_each_box_has_a_row_and_the_confident_ones_are_drawn(runs, photos, cli):
    status, output = cli("predict", f"run={runs[0]}", photos, "draw=painted")
    everything = pd.read_csv("predictions.csv")
    assert status == 0 and "confident from 0." in output
    assert list(everything) == ["id", "prediction", "score", *CORNERS]
    assert 0.01 <= everything.score.min() < 0.1
    assert (everything[CORNERS] >= 0).all(axis=None)
    assert (everything[CORNERS] <= [120, 80, 120, 80]).all(axis=None)
    assert everything.groupby("id").score.is_monotonic_decreasing.all()
    for number, (image, true) in NEW.items():
        painted = np.array(Image.open(f"painted/{number}.prediction.png"))
        assert painted.shape == image.shape
        assert (painted != image).any() == bool(len(true["boxes"]))

    _, output = cli("predict", f"run={runs[0]}", photos, CONFIDENT)
    confident = pd.read_csv("predictions.csv")
    assert confident.equals(everything[everything.score >= 0.3].reset_index(drop=True))
    assert f"{len(confident)} boxes of 5 images" in output and "without any: 1" in output


def test_boxes_lie_in_the_upright_original_whatever_form_it_comes_in(runs):
    (image, true), run = NEW[100], feedline.load_run(runs[0])
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(image)).save("turned.png", exif=exif)
    of_file = run.predict(["turned.png"], [CONFIDENT])
    assert best_overlap(of_file, true["boxes"][0]) > 0.5
    for given in (Image.fromarray(image), image[None]):
        assert np.allclose(run.predict(given, [CONFIDENT])[CORNERS], of_file[CORNERS], atol=1e-3)


def test_a_frames_index_and_kept_cells_come_with_each_of_its_boxes(runs, photos):
    paths = [f"photos/{number}.png" for number in (104, 100, 101)]
    frame, run = pd.DataFrame({"path": paths, "site": [5, 6, 7]}, list("xyz")), runs[0]
    found = feedline.load_run(run).predict(frame, keep="site")
    assert len(found) > 3
    assert list(found.site) == list(frame.site[found.index]) == list(found.id + 5)
    nothing = feedline.load_run(run).predict(frame[:1], [CONFIDENT], keep="site")
    assert nothing.empty and list(nothing) == list(found) and nothing.score.dtype == float


def test_a_list_gives_kept_cells_and_image_ids_and_may_name_a_damaged_image(runs, photos, cli):
    write_file("photos/bad.png", "no image")
    write_file("list.csv", "path,image_id,label\nphotos/bad.png,1,red\nphotos/100.png,a1,red\n")
    command = "predict", f"run={runs[0]}", "input=list.csv"
    assert cli(*command, "output=x.json")[0] == 1 and not Path("x.json").exists()
    assert cli(*command, "dataset.on_error=skip", "keep=[image_id]")[0] == 0
    damaged, *boxes = rows_of("predictions.csv")
    assert list(damaged.values())[1:] == [""] * 6 + ["1"]
    assert len(boxes) > 1 and {box["image_id"] for box in boxes} == {"a1"}
    assert cli(*command, "dataset.on_error=skip", "output=x.json")[0] == 0
    results = json.loads(Path("x.json").read_text())
    assert [box["image_id"] for box in results] == ["a1"] * len(boxes)


def test_results_name_images_as_their_source_does_and_replace_nothing_else(runs, photos, cli):
    source = ImageFiles(["photos/100.png"], None, columns={"image_id": np.array([42])})
    with feedline.load_run(runs[0]).predicting(source, [], PredictOptions()) as predictions:
        coco_results.write(Path("x.json"), predictions)
    assert {box["image_id"] for box in json.loads(Path("x.json").read_text())} == {42}

    Path("photos/100.png").rename("photos/first.png")
    command = "predict", f"run={runs[0]}", photos, CONFIDENT
    assert cli(*command, "output=x.json")[0] == 0
    named = {box["image_id"] for box in json.loads(Path("x.json").read_text())}
    assert named == {"first.png", 101, 102, 103}
    write_file("instances.json", '{"images": []}')
    assert "holds something other" in cli(*command, "output=instances.json")[1]
    Path("photos/first.png").rename("photos/0101.png")
    assert "both have the image_id 101" in cli(*command, "output=x.json")[1]


def test_a_prediction_string_follows_the_sample_or_fill(runs, photos, cli):
    def submit(cell, *options):
        write_file("sample.csv", f"image_id,PredictionString\n104,{cell}\n100,{cell}\n")
        return cli("predict", f"run={runs[0]}", photos, "like=sample.csv", CONFIDENT, *options)

    best = feedline.load_run(runs[0]).predict("photos/100.png").iloc[0]
    assert submit("red 0.5 30.5 30 10 10")[0] == 0
    blank, filled = (row["PredictionString"].split() for row in rows_of("submission.csv"))
    size = [best.x_max - best.x_min, best.y_max - best.y_min]
    assert not blank and filled[0] == best.prediction
    assert list(map(float, filled[1:6])) == pytest.approx([*best.iloc[2:5], *size], abs=1e-3)

    assert "beyond doubt" in submit("red 0.5 0 0 50 50")[1]
    order = "fill=[category_id,score,x_min,y_min,x_max,y_max]"
    assert submit("14 1 0 0 1 1", order)[0] == 0
    filled = rows_of("submission.csv")[1]["PredictionString"].split()
    assert filled[0] == {"green": "7", "red": "3"}[best.prediction]
    assert list(map(int, filled[2:6])) == [round(side) for side in best[CORNERS]]
    assert "a cell in PredictionString" in submit("1 0 0 50 50", order)[1]
    assert "shares of the image" in submit("3 0.9 0.1 0.1 0.5 0.5", order)[1]


def test_what_has_no_meaning_for_boxes_is_refused_and_embedding_works(runs, photos, cli):
    for command, option, expected in (
        ("predict", "top=3", "trainer.threshold=0.5"),
        ("predict", "interval=0.9", "for regression"),
        ("explain", "output=why", "no single answer"),
        ("evaluate", "tta=false", "boxes"),
    ):
        status, output = cli(command, f"run={runs[0]}", photos, option)
        assert status == 1 and expected in output
    vectors = feedline.load_run(runs[0]).embed("photos").iloc[:, 1:]
    assert len(vectors.drop_duplicates()) == len(NEW)


def test_a_run_takes_each_of_the_three_formats_whatever_it_was_trained_on(runs, cli):
    (image, true), run = NEW[100], feedline.load_run(runs[0])
    (left, top, right, bottom), label = true["boxes"][0].tolist(), int(true["labels"][0])
    width, height = right - left, bottom - top
    corners = {"xmin": left + 1, "ymin": top + 1, "xmax": right, "ymax": bottom}
    bndbox = "".join(f"<{name}>{value:g}</{name}>" for name, value in corners.items())
    xml = f"<object><name>{CLASSES[label]}</name><bndbox>{bndbox}</bndbox></object>"
    write_file("voc/a.xml", f"<annotation>{xml}</annotation>")
    shares = np.array([left + width / 2, top + height / 2, width, height]) / [120, 80, 120, 80]
    write_file("yolo/labels/a.txt", " ".join(map(str, [label, *shares])))
    write_file("yolo/data.yaml", "train: images\nnames: [green, red]")
    box = {"id": 1, "image_id": 42, "category_id": 1, "bbox": [left, top, width, height]}
    listed = {"images": [{"id": 42, "file_name": "a.png"}], "annotations": [box]}
    listed["categories"] = [{"id": 1, "name": CLASSES[label]}]
    write_file("coco/_annotations.coco.json", json.dumps(listed))
    Path("yolo/images").mkdir()
    for folder in ("voc", "yolo/images", "coco"):
        Image.fromarray(image).save(f"{folder}/a.png")

    only_box = {"boxes": true["boxes"][:1], "labels": [label]}
    expected = run.evaluate(Scenes([(image, only_box)]))
    for folder in ("voc", "yolo", "coco"):
        assert run.evaluate(folder) == pytest.approx(expected, abs=1e-4)
    Image.fromarray(image).save("voc/unlabelled.png")
    assert run.predict("voc").id.nunique() == 2
    assert cli("predict", f"run={runs[0]}", "input=coco", "output=x.json")[0] == 0
    assert json.loads(Path("x.json").read_text())[0]["image_id"] == 42


def test_a_class_that_the_run_lacks_is_missed(runs):
    run, known = feedline.load_run(runs[0]), Scenes(NEW.values())
    with_blue = NEW[104][0], {"boxes": [[5, 5, 40, 40]], "labels": [2]}
    unknown = Scenes((NEW | {104: with_blue}).values())
    unknown.fields = [known.fields[0], Field("boxes", "boxes", "target", (*CLASSES, "blue"))]
    for tta in (False, True):
        expected = run.evaluate(known, tta=tta)["map"] * 2 / 3
        assert run.evaluate(unknown, tta=tta)["map"] == pytest.approx(expected)


def test_a_mirrored_image_has_the_mirrored_boxes_with_tta(runs):
    image, run = scene(101)[0], feedline.load_run(runs[0])
    found = run.predict([image, image[:, ::-1].copy()], [CONFIDENT], tta=True)
    plain, mirrored = (found[found.id == at][CORNERS].to_numpy() for at in (0, 1))
    assert len(plain) and best_overlap(found[found.id == 0], scene(101)[1]["boxes"][0]) > 0.5
    assert np.allclose(
        plain, mirrored[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [64, 0, 64, 0], atol=0.01
    )


def test_an_ensemble_of_one_run_twice_gives_that_runs_boxes(runs, photos):
    for cut in ([], [CONFIDENT]):
        alone, twice = (feedline.load_run([runs[0]] * n).predict("photos", cut) for n in (1, 2))
        pd.testing.assert_frame_equal(alone, twice, atol=1e-3)


def test_fusion_averages_shared_boxes_and_marks_lone_ones_down():
    first = [[0, 0, 10, 10, 0.9, 0], [50, 50, 60, 60, 0.8, 1], [80, 0, 90, 9, 0.012, 0]]
    # The doubtful box fits better, and the one at 50 has another class.
    second = [[0, 0, 14, 10, 0.6, 0], [50, 50, 60, 60, 0.4, 0], [0, 0, 10, 10, 0.1, 0]]
    (joined,) = fused([(0.25, torch.tensor([first])), (0.75, torch.tensor([second]))])
    assert joined.tolist() == [
        pytest.approx(row)
        for row in (
            [0, 0, (0.225 * 10 + 0.45 * 14) / 0.675, 10, 0.675, 0],
            [50, 50, 60, 60, 0.3, 0],
            [50, 50, 60, 60, 0.2, 1],
            [0, 0, 10, 10, 0.075, 0],
            [0] * 6,
            [0] * 6,
        )
    ]


def test_the_mismatch_of_boxes_ignores_their_order_alone():
    boxes = torch.rand(2, 8, 6)
    assert mismatch(boxes, boxes.flip(1)) == 0
    assert mismatch(boxes, boxes + 0.01) == pytest.approx(0.01, abs=1e-5)
    assert mismatch(boxes, torch.zeros_like(boxes)) > 0.1
