"""The targets that the loss really uses under MixUp, CutMix and label smoothing.

For both losses, the gradient at a score is its probability less its target, over a count. So the
targets can be read from the gradient that reaches the model.
"""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import feedline

CLASSES = 3


class Recorder(nn.Module):
    """Gives scores of zero, and keeps each training batch with the gradient of its scores."""

    def __init__(self):
        super().__init__()
        self.bias, self.steps = nn.Parameter(torch.zeros(CLASSES)), []

    def forward(self, images):
        scores = self.bias.expand(len(images), CLASSES) * 0
        if self.training:
            scores.register_hook(lambda gradient: self.steps.append((images.clone(), gradient)))
        return scores


def shares_and_targets(task, *overrides):
    """Each class has a pure colour, so an image's mean colour is the share of each class in it."""
    lines = []
    for index in range(12):
        colour = tuple(255 * np.eye(CLASSES, dtype=int)[index % CLASSES])
        Image.new("RGB", (8, 8), colour).save(f"{index}.png")
        lines.append(f"{index}.png {'abc'[index % CLASSES]}\n")
    Path("map.txt").write_text("".join(lines))
    settings = ["dataset=mapfile", "dataset.path=map.txt", f"dataset.task={task}", "split.val=0"]
    settings += ["augment=none", "dataset.mean=0", "dataset.std=1", "trainer.max_epochs=4"]
    model = Recorder()
    feedline.train([*settings, "trainer.device=cpu", *overrides], model=model)
    shares = torch.cat([images.mean((2, 3)) for images, _ in model.steps])
    gradients = torch.cat([gradient * len(gradient) for _, gradient in model.steps])
    if task == "multilabel":
        return shares, 0.5 - gradients * CLASSES
    return shares, 1 / CLASSES - gradients


@pytest.mark.parametrize("task", ["classification", "multilabel"])
@pytest.mark.parametrize("key", ["mixup", "cutmix"])
def test_a_target_has_the_share_of_each_class_that_its_image_has(task, key):
    shares, targets = shares_and_targets(task, f"augment.{key}=1")
    assert ((shares > 0.1) & (shares < 0.9)).any()
    torch.testing.assert_close(targets, shares, atol=1e-5, rtol=0)


@pytest.mark.parametrize(("task", "even"), [("classification", 1 / CLASSES), ("multilabel", 0.5)])
def test_label_smoothing_moves_a_target_towards_even_odds(task, even):
    shares, targets = shares_and_targets(task, "trainer.label_smoothing=0.3")
    torch.testing.assert_close(targets, 0.7 * shares + 0.3 * even, atol=1e-5, rtol=0)
