"""Checkpoints: written whole or not at all, with a checksum, and with the one before kept."""

import logging
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from zlib_ng.zlib_ng import crc32

from feedline.errors import FeedlineError, listing
from feedline.files.writing import replacing

log = logging.getLogger(__name__)
FORMAT_VERSION = 1


class Checkpoints:
    def __init__(self, run_folder: Path) -> None:
        self.folder = run_folder / "checkpoints"

    def save(self, names: list[str], content: dict[str, Any]) -> None:
        content = {"format_version": FORMAT_VERSION, **_loadable(content)}
        content["checksum"] = _checksum(content)
        for name in names:
            path, previous = self._paths(name)
            try:
                self.folder.mkdir(exist_ok=True)
                with replacing(path, previous=previous) as file:
                    torch.save(content, file)
            except (OSError, RuntimeError) as error:
                cause = error if isinstance(error, OSError) else error.__context__ or error
                raise FeedlineError(
                    f"Cannot write {path}: {cause}. Earlier checkpoints are intact. "
                    f"Make room, then go on with resume={self.folder.parent}"
                ) from None

    def load(self, name: str, *, repair: bool = False) -> dict[str, Any] | None:
        """The newest intact one; None if none was written. `repair` sets a damaged one aside."""
        problems: list[tuple[Path, DamagedCheckpoint]] = []
        for path in filter(Path.exists, self._paths(name)):
            try:
                content = read(path)
            except DamagedCheckpoint as error:
                problems.append((path, error))
                continue
            for damaged, problem in problems:
                log.warning(
                    f"{problem} The one before it is used, from step "
                    f"{content['progress']['step']:,}."
                )
                if repair:  # Or the next save would push it over the intact one.
                    damaged.replace(damaged.with_suffix(".damaged"))
            return content
        if problems:
            raise FeedlineError(f"{problems[0][1]} No earlier one is intact.")
        return None

    def best(self, history: list[dict[str, Any]], row: int) -> tuple[dict[str, Any], int]:
        """The weights of this row of the history or, if they are lost, of another that is kept."""
        steps, found = [one["step"] for one in history], {}
        for path in filter(Path.exists, [*self._paths("best"), *self._paths("last")]):
            try:
                content = read(path)
            except DamagedCheckpoint as error:
                log.warning(error)
                continue
            if (step := content["progress"]["step"]) in steps:
                found[steps.index(step)] = content, path
            if row in found:
                break
        if not found:
            raise FeedlineError(f"{self.folder} has no intact checkpoint of a validated step.")
        kept = row if row in found else next(iter(found))
        content, path = found[kept]
        if path.name != "best.pt":
            log.warning(f"best.pt is written again from {path.name}, of step {steps[kept]:,}.")
            self.save(["best"], {key: one for key, one in content.items() if key != "checksum"})
        return content["model"], kept

    def remove_leftovers(self) -> None:
        for file in self.folder.glob(".*.partial"):
            file.unlink()

    def _paths(self, name: str) -> tuple[Path, Path]:
        return self.folder / f"{name}.pt", self.folder / f"{name}.previous.pt"


class DamagedCheckpoint(FeedlineError):
    pass


def read(path: Path) -> dict[str, Any]:
    content = _load(path)
    if not isinstance(content, dict) or not isinstance(content.get("format_version"), int):
        raise DamagedCheckpoint(f"{path} is damaged, or is no checkpoint of feedline.")
    return _verified(content, path)


def _load(path: Path) -> Any:
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except Exception:  # A damaged pickle or zip fails in any number of ways.
        raise DamagedCheckpoint(f"{path} is cut or damaged.") from None


def _verified(content: dict[str, Any], path: Path) -> dict[str, Any]:
    if content.get("checksum") != _checksum({k: v for k, v in content.items() if k != "checksum"}):
        raise DamagedCheckpoint(f"{path} is damaged: its checksum is wrong.")
    if content["format_version"] > FORMAT_VERSION:
        raise FeedlineError(
            f"{path} has format version {content['format_version']}, and this feedline reads up "
            f"to {FORMAT_VERSION}. Upgrade it."
        )
    return content


def load_weights(model: nn.Module, weights: Mapping[str, Any]) -> None:
    state: Any = OrderedDict(weights)
    # Some layers want to be told their version, which a plain dict does not carry.
    state._metadata = getattr(model.state_dict(), "_metadata", None)
    try:
        model.load_state_dict(state)
    except RuntimeError as error:
        raise FeedlineError(f"The model's code does not fit the checkpoint. {error}") from None


def start_from(model: nn.Module, path: Path, data: dict[str, Any]) -> str:
    """Load old weights, but for the head where the classes differ. Says what was done."""
    content = Checkpoints(path).load("best") if path.is_dir() else _load(path)
    if not isinstance(content, Mapping):
        raise FeedlineError(f"model.weights: {path} holds no checkpoint or state dict.")
    old, has_other_classes = content, False
    if "format_version" in content:
        old = _verified(dict(content), path)["model"]
        has_other_classes = tuple(content["classes"]) != data["spec"]["classes"]
        _check_columns(content["data"]["inputs"], data["inputs"], path)
    own = model.state_dict()
    head = [name for name, _ in model.named_parameters()][-1].rpartition(".")[0]
    in_head = [name for name in own if name.rpartition(".")[0] == head]
    unfit = [name for name in own if name not in old or old[name].shape != own[name].shape]
    if wrong := [name for name in unfit if name not in in_head]:
        raise FeedlineError(
            f"model.weights: {path} is of another model. It lacks these, or has them in another "
            f"shape: {listing(wrong, 4)}. Use the model and the image size that it was trained "
            "with."
        )
    is_new = bool(unfit) or has_other_classes
    load_weights(
        model, {name: own[name] if is_new and name in in_head else old[name] for name in own}
    )
    return f"weights from {path}" + (", with a new head" if is_new else "")


def _check_columns(old: list[dict], new: list[dict], path: Path) -> None:
    for then, now in zip(old, new, strict=False):
        for aspect in ("numbers", "categories", "vocabularies"):
            if aspect in then and aspect in now and then[aspect] != now[aspect]:
                log.warning(
                    f"model.weights: {path} was trained on other {aspect}, or on another order of "
                    "them, so its first layer starts out wrong."
                )


def _loadable(value: Any) -> Any:
    """In the types that `weights_only=True` takes. Better to fail now than at a resume."""
    if isinstance(value, torch.Tensor):
        return value.detach().cpu()
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Mapping):
        return {_loadable(key): _loadable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_loadable, value))
    if type(value) not in (str, bytes, int, float, bool, type(None), torch.dtype):
        raise FeedlineError(
            f"The state of the model or the optimiser holds a {type(value).__name__}. "
            "A checkpoint can hold only tensors, numbers and text."
        )
    return value


def _checksum(value: Any, crc: int = 0) -> int:
    if isinstance(value, torch.Tensor):
        crc = _checksum((str(value.dtype), *value.shape), crc)
        flat = value.to_dense().contiguous().reshape(-1)
        return crc32(flat.view(torch.uint8).numpy().data, crc) if flat.numel() else crc
    if isinstance(value, Mapping | list | tuple):
        for item in value.items() if isinstance(value, Mapping) else value:
            crc = _checksum(item, crc)
        return crc32(b";", crc)
    return crc32(ascii(value).encode(), crc)
