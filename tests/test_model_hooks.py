from pathlib import Path

import pytest
import torch
from helpers import checkpoint, refused, rows_of, write_file, write_folder

import feedline

# The head has two layers, and the last module with weights is none of them.
TWO_PARTS = """
from pathlib import Path
from torch import nn

class Net(nn.Module):
    def __init__(self, outputs):
        super().__init__()
        self.top = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, outputs))
        self.body = nn.Linear(144, 8)

    def forward(self, images):
        return self.top(self.body(images.flatten(1)))

def build(spec):
    return Net(spec.outputs)
"""
HEAD = "def model_head(model):\n    return model.top\n"
FEATURES = """
def model_features(model, images):
    with Path("encoded").open("a") as log:
        log.write("x" * len(images))
    return model.body(images.flatten(1))
"""
OWN_LOSS = """
import torch

class Net(Net):
    def forward(self, images):
        return {"logits": super().forward(images), "penalty": torch.tensor(100.0)}

def model_loss(outputs, targets):
    return nn.functional.cross_entropy(outputs["logits"], targets) + outputs["penalty"]
"""


def with_hooks(*hooks):
    write_file("conf/model/net.yaml", "{}")
    write_file("models/net.py", "".join([TWO_PARTS, *hooks]))
    return ["model=net", "augment=none", "trainer.max_epochs=3"]


def changed_layers(first, second):
    first, second = checkpoint(first)["model"], checkpoint(second)["model"]
    differing = [name for name in first if not torch.equal(first[name], second[name])]
    return {name.rpartition(".")[0] for name in differing}


def test_the_named_head_trains_alone_on_features_that_are_computed_once(folder):
    overrides = [*folder, *with_hooks(HEAD, FEATURES)]
    untrained = feedline.train([*overrides, "optimizer.lr=0"]).folder
    frozen = feedline.train([*overrides, "model.freeze=true"]).folder
    assert changed_layers(untrained, frozen) == {"top.0", "top.1"}
    assert 30 <= len(Path("encoded").read_text()) < 60


def test_a_head_that_is_guessed_wrongly_is_refused(folder):
    refused([*folder, *with_hooks(), "model.freeze=true"], "model.freeze needs", "model_head")


def test_layers_that_are_not_averaged_are_refused_by_name(folder):
    summed = """
class Net(Net):
    def __init__(self, outputs):
        super().__init__(outputs)
        self.twin = nn.Linear(144, outputs)

    def forward(self, images):
        return super().forward(images) + self.twin(images.flatten(1))

def model_head(model):
    return [model.top[1], model.twin]
"""
    refused([*folder, *with_hooks(summed), "model.freeze=true"], "not just those of top.1, twin")


def test_the_named_head_starts_anew_for_other_classes(folder):
    overrides = with_hooks(HEAD)
    first = feedline.train([*folder, *overrides]).folder
    other = [*write_folder(Path("other"), "xyz"), f"model.weights={first}", "optimizer.lr=0"]
    second = feedline.train([*other, *overrides]).folder
    best, new = checkpoint(first, "best")["model"], checkpoint(second)["model"]
    assert {name for name in best if torch.equal(best[name], new[name])} == {
        "body.weight",
        "body.bias",
    }


def test_a_models_own_loss_trains_validates_and_gives_way_to_the_users(folder):
    overrides = [*folder, *with_hooks(OWN_LOSS)]
    result = feedline.train(overrides)
    row = rows_of(result.folder / "metrics.csv")[-1]
    losses = [float(row["train_loss"]), float(row["val_loss"])]
    losses.append(feedline.load_run(result.folder).evaluate("photos")["loss"])
    assert losses == pytest.approx([101] * 3, abs=1)
    users = feedline.train([*overrides, "trainer.loss=torch.nn:CrossEntropyLoss"])
    assert users.metrics["val_loss"] == pytest.approx(result.metrics["val_loss"] - 100, abs=1e-3)
    refused([*overrides, "trainer.label_smoothing=0.1"], "the model's own loss")


def test_an_ensemble_is_scored_as_a_whole(folder):
    ensemble = """
import torch

class Net(Net):
    def forward(self, images):
        scores = super().forward(images)
        return {"members": torch.stack([0 * scores, 2 * scores]), "logits": scores}
"""
    alone = feedline.train([*folder, *with_hooks(), "optimizer.lr=0"])
    together = feedline.train([*folder, *with_hooks(ensemble), "optimizer.lr=0"])
    assert together.metrics == alone.metrics
    losses = [rows_of(run.folder / "metrics.csv")[0]["train_loss"] for run in (alone, together)]
    assert losses[0] != losses[1]
