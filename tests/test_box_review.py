"""What the report, TensorBoard and `feedline check` show of boxes."""

import json
from pathlib import Path

import numpy as np
import torch
from box_helpers import Scenes, scene
from page_helpers import Page
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import feedline
from feedline.tasks.detection.review.pictures import FALSE, FOUND, MISSED
from feedline.tasks.registry import make_task
from feedline.tasks.review.pictures import DrawnBox, with_boxes
from feedline.tasks.scoring.evaluator import Evaluation

SQUARE = ["dataset.image_size=[32,32]", "loader.num_workers=0", "loader.cache=off"]
LEFT, MIDDLE, RIGHT = [4, 8, 24, 32], [30, 8, 50, 32], [60, 8, 72, 20]


def wide_scene(seed, boxes, labels):
    return scene(seed, size=(40, 80))[0], {"boxes": np.array(boxes, float), "labels": labels}


def test_the_review_tells_found_missed_and_false_apart():
    source = Scenes(wide_scene(seed, [LEFT, MIDDLE, RIGHT], [0, 1, 1]) for seed in range(2))
    # The first is right, the second has the wrong class, and the third lies on nothing.
    guesses = [LEFT, MIDDLE, [58, 28, 78, 38]]
    with feedline.load(SQUARE, dataset={"train": source, "val": source}) as data:
        task = make_task(data.spec, data.target_scale, data.config.trainer, torch.device("cpu"))
        batch = next(data.val.batches())
        rows = [[*(np.array(box) * ([32 / 80, 32 / 40] * 2)), 0.9, 0] for box in guesses]
        outputs = {"detections": torch.tensor([rows, np.zeros((3, 6)).tolist()])}
        scored = task.for_metrics(outputs, batch.targets, batch.sizes)
        shown = dict(task.review(Evaluation(batch.ids, *scored, {}), data))

    assert shown["val/confusion"].names == ["green", "red", "background"]
    assert shown["val/confusion"].counts.tolist() == [[1, 0, 1], [1, 0, 3], [1, 0, 0]]
    assert shown["val/mistakes_by_class"].rows == [
        ["red", 0, None, 4, 4, 0],
        ["green", 0.5, 1 / 3, 2, 1, 2],
    ]
    assert shown["val/mistakes_by_size"].rows == [
        ["8 to 16", 0, 0, 2, 2, 1],
        ["16 to 32", 0.25, 0.5, 4, 3, 1],
    ]
    found = [sample.facts["Found"] for sample in shown["val/worst_misses"].samples]
    assert found == ["0 of 3", "1 of 3"]
    (worst,) = shown["val/worst_false_finds"].samples
    assert worst.facts == {"Found": "1 of 3", "Missed": "2 red", "False": "2 green"}
    picture = worst.pictures[""]
    assert picture.size == (640, 320)
    left_edges = {(4, 20): FOUND, (60, 14): MISSED, (58, 35): FALSE}
    assert {(x, y): picture.getpixel((8 * x, 8 * y)) for x, y in left_edges} == left_edges


def test_a_run_draws_its_boxes_and_evaluates_a_class_that_it_does_not_know():
    source = Scenes(wide_scene(seed, [LEFT, MIDDLE], [0, 1]) for seed in range(4))
    overrides = [*SQUARE, "trainer.max_epochs=1", "trainer.threshold=0.999"]
    result = feedline.train(overrides, dataset={"train": source, "val": source})
    page = Page(result.folder)
    assert result.threshold == 0.999 and "found from a score of 0.999" in page.text
    assert "Worst misses" in page.text and len(page.pictures) == 4
    assert page.rows_from("red")[-1] == ["0.000", "", "-", "4", "4", "0"]
    tags = EventAccumulator(str(result.folder)).Reload().Tags()["images"]
    assert {"train/first_batch", "val/precision_recall", "val/confusion"} < set(tags)

    other = Scenes(wide_scene(seed, [LEFT, MIDDLE], [0, 1]) for seed in range(2))
    other.fields[1] = feedline.Field("boxes", "boxes", "target", ("blue", "red"))
    assert 0 <= feedline.load_run(result.folder).evaluate(other)["map50"] <= 0.5


def test_any_box_can_be_drawn_and_a_caption_leaves_a_small_object_in_sight():
    odd = [[0.9, 0.9, 0.5, 0.5], [-1, -1, 2, 2], [np.nan] * 4, [0.5, 0.5, 0.5, 0.5]]
    boxes = [DrawnBox(corners, FALSE, "a\nb\x00") for corners in odd]
    for size in ((1, 1), (300, 7), (90, 60)):
        assert with_boxes(Image.new("L", size), boxes).size == size
    at_the_top = DrawnBox([0.5, 0, 0.55, 0.05], FALSE, "platelet")
    picture = with_boxes(Image.new("RGB", (400, 400)), [at_the_top])
    assert picture.getpixel((210, 10)) == (0, 0, 0) and picture.getpixel((200, 30)) == FALSE


def faulty_data():
    train = [
        wide_scene(0, [LEFT, [70, 8, 95, 30]], [0, 1]),
        wide_scene(1, [LEFT, [50, 30, 30, 8]], [0, 1]),
        wide_scene(2, [LEFT, LEFT, MIDDLE, MIDDLE], [0, 0, 0, 1]),
        wide_scene(3, [[10, 10, 15, 30]], [1]),
        wide_scene(4, [], []),
    ]
    return {"train": Scenes(train), "val": Scenes([wide_scene(0, [LEFT], [0])])}


def test_check_reports_bad_boxes_and_leaks(cli):
    data = ["dataset=python", "dataset.factory=test_box_review:faulty_data"]
    status, output = cli("check", *data, *SQUARE, "output=checked")
    report = json.loads(Path("checked/check.json").read_bytes())
    boxes = report["boxes"]
    at = {fault: [file["id"] for file in about["files"]] for fault, about in boxes["bad"].items()}
    assert at == {
        "clipped": [0],
        "dropped": [1],
        "duplicated": [2],
        "conflicting": [2],
        "tiny": [3],
    }
    assert [file["id"] for file in boxes["without_boxes"]["files"]] == [4]
    assert boxes["per_image"]["histogram"] == {"0": 1, "1": 3, "2": 1, "4": 1}
    assert status == 0 and "green: 5 train, 1 val; in 4 images" in output
    assert "Validation has no box of red" in output and "1 tiny box in 1 image" in output
    (leak,) = report["duplicates"]["exact"]["groups"]
    assert leak["across_split"] and leak["labels_differ"]
    assert [sample["label"] for sample in leak["samples"]] == ["1 green, 1 red", "1 green"]

    Path("checked/check.html").rename("checked/report.html")
    page = Page("checked")
    assert page.rows_from("red") == [["3", "0", "3", "8"]]
    assert page.text.count("Examples") == 1
    assert [picture.size for picture in page.pictures].count((640, 320)) == 4 + 5
