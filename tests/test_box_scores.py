"""COCO's scores against pycocotools, the threshold, and the files that a detector's run writes."""

import contextlib
import io
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from box_helpers import Scenes, scene, scenes
from helpers import finish, importing_from, refused, result_of, rows_of, start, write_file
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import feedline
from feedline.tasks.registry import make_task
from feedline.tasks.scoring.evaluator import Evaluation

TINY = ["dataset.image_size=[48,64]", "loader.num_workers=0", "trainer.max_epochs=1"]
NAMES = "abcde"


@pytest.fixture(scope="module")
def new_task():
    with feedline.load([*TINY, "loader.cache=off"], dataset=scenes(10)) as data:
        spec, scale, trainer = data.spec, data.target_scale, data.config.trainer

    def make(**settings):
        config, five = replace(trainer, **settings), replace(spec, classes=tuple(NAMES))
        return make_task(five, scale, config, torch.device("cpu"))

    return make


def image(rows, last):
    """Each row has four corners, a label, and then the score or the crowd flag."""
    rows = torch.tensor(np.array(rows, np.float32).reshape(-1, 6))
    values = rows[:, 5] if last == "scores" else rows[:, 5].long()
    return {"boxes": rows[:, :4], "labels": rows[:, 4].long(), last: values}


def evaluation(found, true):
    found, true = [image(rows, "scores") for rows in found], [image(r, "iscrowd") for r in true]
    return Evaluation(torch.arange(len(true)), found, true, {})


def random_case(seed):
    """Class 3 is only found, 4 is only a crowd, and 5 is one that the run does not know.

    Odd seeds have whole pixels in a small frame, so that overlaps tie and meet a level exactly.
    """
    random, found, true = np.random.default_rng(seed), [], []
    side = 12 if seed % 2 else 100

    def boxes(count):
        starts = random.uniform(0, side, (count, 2))
        return np.hstack([starts, starts + random.uniform(side / 4, side, (count, 2))])

    for _ in range(random.integers(3, 9)):
        count, guesses = random.choice([0, 1, 4, 15]), random.choice([0, 3, 20, 260])
        corners, labels = boxes(count), random.choice([0, 0, 0, 1, 2, 4, 5], count)
        is_crowd = (random.random(count) < 0.2) | (labels == 4)
        near, near_labels = boxes(guesses), random.choice([0, 0, 0, 1, 2, 3, 4], guesses)
        if count:
            copied = random.integers(count, size=guesses // 2)
            near[: len(copied)] = corners[copied] + random.normal(0, side / 30, (len(copied), 4))
            near_labels[: len(copied)] = labels[copied] % 5
        if seed % 2:
            corners, near = corners.round(), near.round()
        scores = random.uniform(0.05, 1, guesses).round(1 + seed % 3)
        true.append(np.column_stack([corners, labels, is_crowd]))
        found.append(np.column_stack([near, near_labels, scores]))
    return evaluation([*found, [0, 0, 5, 5, 0, 0.5]], [*true, [0, 0, 5, 10, 0, 0]])


def by_pycocotools(case):
    """map, map50, and levels x recalls x classes."""

    def entries(images, key, name):
        listed = [
            {"image_id": number, "category_id": label, name: value}
            | {"bbox": [x, y, right - x, bottom - y], "area": (right - x) * (bottom - y)}
            for number, boxes in enumerate(images)
            for (x, y, right, bottom), label, value in zip(
                boxes["boxes"].tolist(), boxes["labels"].tolist(), boxes[key].tolist(), strict=True
            )
        ]
        return [entry | {"id": number} for number, entry in enumerate(listed, 1)]

    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = {
            "info": {},
            "images": [{"id": number} for number in range(len(case.ids))],
            "categories": [{"id": label} for label in range(6)],
            "annotations": entries(case.targets, "iscrowd", "iscrowd"),
        }
        truth.createIndex()
        scorer = COCOeval(truth, truth.loadRes(entries(case.outputs, "scores", "score")), "bbox")
        scorer.params.areaRng, scorer.params.areaRngLbl = scorer.params.areaRng[:1], ["all"]
        scorer.evaluate()
        scorer.accumulate()
        scorer.summarize()
    return *scorer.stats[:2], scorer.eval["precision"][..., 0, -1]


@pytest.mark.parametrize("seed", range(18))
def test_the_scores_equal_pycocotools(new_task, seed):
    task, case = new_task(), random_case(seed)
    mean, mean50, precisions = by_pycocotools(case)
    assert task.scored(case).scores == pytest.approx({"map": mean, "map50": mean50}, abs=1e-9)
    for label, scores in enumerate(task.per_class(case).values()):
        expected = [precisions[:, :, label].mean(), precisions[0, :, label].mean()]
        expected = [None, None] if expected[0] < 0 else pytest.approx(expected, abs=1e-9)
        assert [scores["ap"], scores["ap50"]] == expected
        assert (scores["boxes"] == 0) == (precisions[0, 0, label] < 0)


LEFT, MIDDLE, RIGHT = [0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10]
#: A hit, a hit, a wrong class, a find on a crowd, a find on nothing, and a weak hit.
SMALL_CASE = evaluation(
    [
        [[*LEFT, 0, 0.9], [*MIDDLE, 0, 0.8], [*RIGHT, 0, 0.6]],
        [[*LEFT, 0, 0.7], [*MIDDLE, 1, 0.5], [*MIDDLE, 2, 0.4], [*RIGHT, 1, 0.2]],
        [],
    ],
    [[[*LEFT, 0, 0], [*MIDDLE, 0, 0], [*RIGHT, 1, 0]], [[*LEFT, 0, 1], [*RIGHT, 1, 0]], []],
)


def test_the_threshold_has_the_best_f1_and_a_number_overrides_it(new_task):
    task, asked = new_task(), new_task(threshold=0.45)
    for one in (task, asked):
        one.use_calibration(one.fit_calibration(SMALL_CASE))
    assert task.confident_score == pytest.approx(0.75) and asked.confident_score == 0.45
    assert task.scored(SMALL_CASE).scores == asked.scored(SMALL_CASE).scores
    assert task.per_class(SMALL_CASE)["a"]["precision"] == 1
    assert asked.per_class(SMALL_CASE)["a"]["precision"] == pytest.approx(2 / 3)
    columns = asked.scored_columns(SMALL_CASE)
    assert columns.pop("loss").tolist() == pytest.approx([1 / 3, 1, 0])
    assert columns == {
        "target": ["2 a, 1 b", "1 b", ""],
        "prediction": ["3 a", "1 a, 1 b", ""],
        "misses": [1, 1, 0],
        "false_finds": [1, 1, 0],
    }
    pooled = task.pooled_calibration([task.calibration, asked.calibration, {}])
    assert pooled == {"threshold": pytest.approx(0.6)}


def test_each_image_of_the_folds_keeps_its_own_threshold(new_task):
    task, ids = new_task(), [torch.tensor([1]), torch.tensor([0, 2])]
    task.calibration = task.calibration_by_sample([{"threshold": 0.1}, {"threshold": 0.85}], ids)
    assert task.scored_columns(SMALL_CASE)["misses"] == [2, 0, 0]


def test_without_boxes_or_detections(new_task):
    task = new_task()
    nothing_found = evaluation([[], []], [[[*LEFT, 0, 0]], []])
    assert task.scored(nothing_found).scores == {"map": 0, "map50": 0}
    assert task.fit_calibration(nothing_found) == {}
    for found in ([], [[*LEFT, 0, 0.9]]):
        no_boxes = evaluation([found], [[]])
        assert all(map(math.isnan, task.scored(no_boxes).scores.values()))
        assert task.scored_columns(no_boxes)["false_finds"] == [len(found)]


def test_a_run_and_evaluate_say_why_images_without_a_box_have_no_score(caplog):
    parts = {"train": scenes(4), "val": Scenes([scene(4), scene(9)])}
    result = feedline.train(TINY, dataset=parts)
    assert result.metrics["val_map"] is None and (result.folder / "report.html").is_file()
    log = (result.folder / "train.log").read_text()
    assert "val_map is undefined: those images have no box" in log and "is missing" not in log
    crowd = {"boxes": [[1, 1, 9, 9]], "labels": [0], "iscrowd": [1]}
    assert math.isnan(result.evaluate(Scenes([(scene(0)[0], crowd)] * 2))["map"])
    assert "There is no map and no map50: those images have no box to find." in caplog.text
    caplog.clear()
    assert result.evaluate(parts["train"])["map"] >= 0 and "There is no" not in caplog.text


def sure_finds(found, true):
    assert set(found[0]) == {"boxes", "scores", "labels"} and "iscrowd" in true[0]
    return sum(float((image["scores"] > 0.5).sum()) for image in found)


def test_a_users_metric_gets_dicts_and_its_direction_is_found(new_task):
    task = new_task(metrics=[sure_finds])
    assert task.scored(SMALL_CASE).scores["sure_finds"] == 4
    assert task.more_is_better("sure_finds", SMALL_CASE.targets)
    with pytest.raises(feedline.FeedlineError, match="cannot score boxes"):
        new_task(metrics=[lambda y_true, y_pred: 0]).scored(SMALL_CASE)
    refused([*TINY, "trainer.threshold=recall"], "does not apply to boxes", dataset=scenes(10))


def test_the_baseline_finds_an_object_that_never_moves():
    picture, _ = scene(0)
    sides = [[2, 4, 22, 24], [2, 4, 22, 24], [40, 20, 60, 40]]
    one_class = Scenes((picture, {"boxes": [box], "labels": [0]}) for box in sides)
    parts = {"train": one_class, "val": Scenes(one_class.scenes[:2])}
    result = feedline.train(TINY, dataset=parts)
    assert result.classes == ["green"] and result.baseline["val_map"] == 1
    assert "has not beaten the baseline" in (result.folder / "train.log").read_text()


def test_folds_with_a_refit():
    overrides = [*TINY, "split.folds=2", "split.fold=all", "trainer.refit=true"]
    result = feedline.train(overrides, dataset=scenes(12))
    rows = rows_of(result.folder / "oof.csv")
    assert list(rows[0]) == ["id", "target", "prediction", "loss", "misses", "false_finds", "fold"]
    boxes = sum(len(scene(seed)[1]["labels"]) for seed in range(12))
    assert len(rows) == 12 and sum(row["boxes"] for row in result.per_class.values()) == boxes
    found = sum(row["recall"] * row["boxes"] for row in result.per_class.values())
    assert sum(int(row["misses"]) for row in rows) == pytest.approx(boxes - found)
    assert 0 <= result.metrics["oof_map"] <= 1 and result.refit["samples"] == 12
    assert "Confusion matrix" in (result.folder / "report.html").read_text()


PROJECT = """
import torch
from box_helpers import scenes

def data():
    return {"train": scenes(4), "val": scenes(11)}

class Guesser(torch.nn.Module):
    '''Its boxes depend on the image alone, and their scores tie across images.'''

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))

    def forward(self, images):
        boxes = torch.tensor([[x, y, x + 17.0, y + 18] for x in (3, 35) for y in range(0, 28, 4)])
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        x, y = centres.long().T
        logits = images[:, [1, 0]][:, :, y, x].transpose(1, 2).round() + 0 * self.weight
        return {"boxes": boxes.expand(len(images), -1, -1), "logits": logits, "centres": centres}

def loss(outputs, targets):
    return outputs["logits"].mean()
"""


def test_two_ranks_score_as_one():
    write_file("project.py", PROJECT)
    overrides = [*TINY, "dataset=python", "dataset.factory=project:data", "loader.batch_size=4"]
    overrides += ["model=python", "model.factory=project:Guesser", "trainer.loss=project:loss"]
    on_two = ["trainer.devices=2", "trainer.device=cpu", "hydra.run.dir=two"]
    ranks = start(*overrides, *on_two, env=importing_from(Path(__file__).parent))
    feedline.train([*overrides, "hydra.run.dir=one"])
    finish(ranks)
    one, two = result_of("one"), result_of("two")
    assert 0 < one["metrics"]["val_map"] == two["metrics"]["val_map"] < 1
    for key in ("per_class", "threshold", "baseline"):
        assert one[key] == two[key]
    assert rows_of("one/val_predictions.csv") == rows_of("two/val_predictions.csv")
