"""A "pretrained" model that needs no download, and counts the samples that its backbone sees."""

from pathlib import Path

from helpers import write_file

MODEL = """
import os
from pathlib import Path

import torch
from torch import nn

from layers import activate


class Net(nn.Module):
    def __init__(self, outputs, gain):
        super().__init__()
        self.gain = gain
        self.pool = nn.AdaptiveAvgPool2d(6)
        self.body = nn.Linear(36, 24, bias=False)
        self.head = nn.Linear(24, outputs)
        seed = torch.Generator().manual_seed(int(os.environ.get("TINY_WEIGHTS", 0)))
        self.body.weight.data = torch.randn(24, 36, generator=seed) / 12
        shift = torch.tensor(float(os.environ.get("TINY_BUFFER", 0)))
        self.register_buffer("shift", shift, persistent=False)

    def forward(self, images):
        with Path("seen").open("a") as log:
            log.write("x" * len(images))
        pixels = self.pool(images).mean(1).flatten(1) * float(os.environ.get("TINY_HIDDEN", 1))
        return self.head(activate(self.gain * self.body(pixels) + self.shift))


def image_defaults(*, pretrained, **_):
    return {"mean": 0.4, "std": 0.3} if pretrained else {}


def build(spec, *, pretrained: bool, gain: float):
    net = Net(spec.outputs, gain)
    return net.double() if os.environ.get("TINY_DOUBLE") else net
"""


def tiny_encoder(monkeypatch):
    """It has no file in conf/, so that the tests can remember what Hydra has composed."""
    write_file("models/tiny.py", MODEL)
    write_file("layers.py", "def activate(values):\n    return values.tanh()\n")
    monkeypatch.syspath_prepend(Path.cwd())
    return ["++model.family=tiny", "+model.pretrained=true", "+model.gain=1.0", "augment=none"]


def seen():
    """Since the last call."""
    count = len(Path("seen").read_text()) if Path("seen").exists() else 0
    Path("seen").unlink(missing_ok=True)
    return count
