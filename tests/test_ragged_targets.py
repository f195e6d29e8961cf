"""Targets that differ in size, through the manual's task for boxes."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import refusal, refused, rows_of, train_until, write_examples, write_file
from PIL import Image

import feedline
from benchmarks.resume import outcome
from feedline.data.loading.loader import Batch
from feedline.tasks.scoring.evaluator import DenseEvaluator, RaggedEvaluator

FORMAT = """
import json
from feedline import Field, IndexedSource

class Boxes(IndexedSource):
    def __init__(self, path, has_target):
        self.records = json.loads(path.read_text())
        self.files = [path]
        self.fields = [Field("image", "image"), Field("boxes", "boxes", "target")][: 1 + has_target]

    def __len__(self):
        return len(self.records)

    def read(self, positions):
        return {f.name: [self.records[at][f.name] for at in positions] for f in self.fields}

def sources(config):
    return {part: Boxes(path, config.has_target) for part, path in config.paths().items()}
"""
MODEL = """
from torch import nn

class Head(nn.Linear):
    def forward(self, features):
        values = super().forward(features)
        return {"count": values[:, 0], "box": values[:, 1:]}

def build(spec):
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(1, 4), Head(4, 5))
"""
BOXES = [
    *("dataset=boxes", "dataset.path=boxes.json", "dataset.task=boxes", "model=counter"),
    *("loader.batch_size=4", "optimizer.lr=0.1", "trainer.max_epochs=5"),
]


@pytest.fixture(autouse=True)
def records():
    """Black images with 0 to 3 white squares, each in a row of its own."""
    write_examples("extending.md")
    write_file("datasets/boxes.py", FORMAT)
    write_file("models/counter.py", MODEL)
    write_file("conf/dataset/boxes.yaml", "{}")
    write_file("conf/model/counter.yaml", "{}")
    Path("images").mkdir()
    random, records = np.random.default_rng(0), []
    for at in range(40):
        image, boxes = np.zeros((16, 16), np.uint8), []
        for top in range(0, 5 * (at % 4), 5):
            left = int(random.integers(12))
            image[top : top + 4, left : left + 4] = 255
            boxes.append([left, top, left + 3, top + 3])
        Image.fromarray(image).save(f"images/{at:02}.png")
        records.append({"image": f"images/{at:02}.png", "boxes": boxes})
    Path("boxes.json").write_text(json.dumps(records))
    return records


@pytest.mark.parametrize("cache", ["auto", "off"])
def test_each_sample_has_its_own_boxes_and_they_follow_the_flip(records, cache):
    overrides = [*BOXES, "augment=none", "augment.flip=true", f"loader.cache={cache}"]
    flipped = 0
    with feedline.load(overrides, uint8=True) as data:
        for batch in data.train.batches():
            for at, image, boxes in zip(batch.ids, batch.inputs, batch.targets, strict=True):
                assert len(boxes) == at % 4
                drawn = torch.zeros_like(image)
                for left, top, right, bottom in boxes.round().int().tolist():
                    drawn[:, top : bottom + 1, left : right + 1] = 255
                assert torch.equal(drawn, image)
                flipped += boxes.tolist() != records[at]["boxes"]
    assert 4 < flipped < 20


def test_boxes_train_resume_predict_and_evaluate(cli):
    overrides = [*BOXES, "augment=none", "augment.flip=true"]
    whole = feedline.train(overrides)
    assert whole.metrics["val_miscounted"] == 0
    train_until(overrides, 11)
    feedline.train(["resume=run"])
    assert outcome(Path("run")) == outcome(whole.folder)
    run = feedline.load_run("run")
    assert run.predict("images")["prediction"].tolist() == [0, 1, 2, 3] * 10
    assert run.evaluate("boxes.json")["miscounted"] == 0
    assert cli("check", *overrides)[0] == cli("export", "run=run", "output=model.pt2")[0] == 0


def test_the_head_of_a_model_with_a_dict_of_outputs_trains_alone():
    before, after = (
        feedline.train([*BOXES, "augment=none", "model.freeze=true", f"optimizer.lr={rate}"]).model
        for rate in (0, 0.1)
    )
    assert torch.equal(before[2].weight, after[2].weight)
    assert not torch.equal(before[3].weight, after[3].weight)


def test_a_target_that_cannot_be_parsed_is_a_damaged_sample(records):
    records[5]["boxes"] = [[1, 2, 3]]
    Path("boxes.json").write_text(json.dumps(records))
    refusal(BOXES, "sample 5: boxes", "dataset.on_error=skip")
    assert feedline.load([*BOXES, "dataset.on_error=skip"]).samples["skipped"] == 1


def test_a_bundled_task_says_what_it_needs_of_a_dict():
    images = ["dataset=tensors", "dataset.path=images.npz", "model=counter"]
    np.savez("images.npz", x=np.zeros((10, 8, 8), np.uint8), y=np.arange(10) % 2)
    refused(images, "no scores", "logits")


def add(evaluator, ids, targets, share=None):
    share = len(ids) if share is None else share
    batch = Batch(None, targets, torch.tensor(ids), len(ids), share)
    evaluator.add(batch, torch.tensor(ids), torch.tensor(float(ids[0])))


def keep(outputs, targets, sizes):
    return outputs, targets


def test_ragged_scores_are_merged_across_ranks_in_source_order():
    ranks = [RaggedEvaluator(keep) for _ in "ab"]
    add(ranks[0], [0, 1], torch.ones(2, 3))
    add(ranks[1], [2], [torch.ones(0)])
    add(ranks[0], [6], torch.ones(1, 1))
    add(ranks[1], [6], torch.ones(1, 1), share=0)
    merged = ranks[0].merged([rank.state() for rank in ranks])
    assert merged.ids.tolist() == merged.outputs == [0, 1, 2, 6]
    assert merged.scores == {"loss": 2}
    assert list(map(len, merged.targets)) == [3, 3, 0, 1]


def test_dense_scores_are_never_broadcast():
    evaluator = DenseEvaluator(keep, capacity=4)
    add(evaluator, [0, 1], torch.ones(2, 3))
    with pytest.raises(feedline.FeedlineError, match="RaggedTarget"):
        add(evaluator, [2, 3], torch.ones(2, 1))


def test_folds_list_and_pool_them(records):
    result = feedline.train([*BOXES, "trainer.max_epochs=2", "split.folds=2", "split.fold=all"])
    rows = rows_of(result.folder / "oof.csv")
    counts = [len(row["target"].split()) // 4 for row in rows]
    assert counts == [len(record["boxes"]) for record in records]
    wrong = [round(float(row["prediction"])) != n for row, n in zip(rows, counts, strict=True)]
    assert result.metrics["oof_miscounted"] == pytest.approx(np.mean(wrong))
