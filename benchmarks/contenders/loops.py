"""The peers that train: the loop of PyTorch's tutorials, and Lightning."""

import time

import torch
from torch import nn
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

from benchmarks.contenders import BATCH, RATE, Figures, serve

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def network(model: str) -> nn.Module:
    """Layer for layer what feedline's `mlp` and `cnn` are on 28 x 28 grey images."""
    if model == "mlp":
        hidden = [nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU()]
        return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(128, 10))
    layers = nn.Sequential()
    for in_channels, out_channels in ((1, 32), (32, 64), (64, 128)):
        layers.append(nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=False))
        layers.extend(
            [nn.MaxPool2d(2, ceil_mode=True), nn.BatchNorm2d(out_channels), nn.ReLU(True)]
        )
    layers.extend([nn.Flatten(), nn.Linear(2048, 256, bias=False), nn.BatchNorm1d(256)])
    return layers.extend([nn.ReLU(), nn.Dropout(0.1), nn.Linear(256, 10)])


def _loader(path: str, workers: int, *, shuffle: bool) -> DataLoader:
    steps = [transforms.Grayscale(), transforms.ToTensor(), transforms.Normalize(0.286, 0.353)]
    return DataLoader(
        ImageFolder(path, transforms.Compose(steps)),
        BATCH,
        shuffle,
        num_workers=workers,
        persistent_workers=workers > 0,
        pin_memory=DEVICE == "cuda",
    )


@torch.no_grad()
def _accuracy(module: nn.Module, path: str, workers: int) -> float:
    module.to(DEVICE).eval()
    batches = _loader(f"{path}/test", workers, shuffle=False)
    hits = [module(images.to(DEVICE)).argmax(1).cpu() == labels for images, labels in batches]
    return float(torch.cat(hits).float().mean())


def tutorial(path: str, model: str, epochs: int, workers: int) -> Figures:
    began = time.perf_counter()
    batches = _loader(f"{path}/train", workers, shuffle=True)
    module = network(model).to(DEVICE)
    optimizer = torch.optim.AdamW(module.parameters(), RATE)
    figures: Figures = {"setup": time.perf_counter() - began, "seconds": [], "samples": []}
    for _ in range(epochs):
        began, count = time.perf_counter(), 0
        for images, labels in batches:
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(module(images.to(DEVICE)), labels.to(DEVICE))
            loss.backward()
            optimizer.step()
            count += len(labels)
        loss.item()
        figures["seconds"].append(time.perf_counter() - began)
        figures["samples"].append(count)
    return figures | {"accuracy": _accuracy(module, path, workers)}


def lightning(path: str, model: str, epochs: int, workers: int) -> Figures:
    from lightning import LightningModule, Trainer

    starts: list[float] = []
    figures: Figures = {"seconds": [], "samples": []}

    class Module(LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.network = network(model)

        def on_train_epoch_start(self) -> None:
            starts.append(time.perf_counter())
            figures["samples"].append(0)

        def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
            images, labels = batch
            figures["samples"][-1] += len(labels)
            return nn.functional.cross_entropy(self.network(images), labels)

        def on_train_epoch_end(self) -> None:
            figures["seconds"].append(time.perf_counter() - starts[-1])

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return torch.optim.AdamW(self.parameters(), RATE)

    began, module = time.perf_counter(), Module()
    extras_off = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar"), False)
    Trainer(max_epochs=epochs, devices=1, **extras_off).fit(
        module, _loader(f"{path}/train", workers, shuffle=True)
    )
    accuracy = _accuracy(module.network, path, workers)
    return figures | {"setup": starts[0] - began, "accuracy": accuracy}


if __name__ == "__main__":
    serve(tutorial, lightning)
