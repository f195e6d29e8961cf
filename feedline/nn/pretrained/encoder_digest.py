"""All about a model that decides its features, as plain values for a store's name."""

import hashlib
import sys
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

import torch
from torch import nn

from feedline.nn.heads import ModelParts
from feedline.plugins.search import PACKAGE


def weights_digest(parts: ModelParts) -> str:
    """Of the parameters and the buffers outside the head, also those that no checkpoint holds."""
    of_head = {id(tensor) for _, tensor in _tensors(parts.head)}
    digest = hashlib.sha256()
    for name, tensor in _tensors(parts.model):
        if id(tensor) in of_head:
            digest.update(f"{name} is the head's\n".encode())
        else:
            digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}\n".encode())
            content = tensor.detach().cpu().to_dense().contiguous().reshape(-1)
            digest.update(content.view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _tensors(module: nn.Module) -> Iterable[tuple[str, torch.Tensor]]:
    return chain(module.named_parameters(), module.named_buffers())


def modules_of_layers(model: nn.Module) -> set[str]:
    """The Python modules that define the classes of the model's layers."""
    classes = {base for layer in model.modules() for base in type(layer).__mro__}
    return {base.__module__ for base in classes if issubclass(base, nn.Module)}


def code_digests(module_names: Iterable[str], files: Iterable[Path]) -> list[str] | None:
    """Of these modules, their packages' versions, these files, and the code that calls a model.

    None if a module has no file, as in a notebook.
    """
    all_files = {*files, *Path(PACKAGE, "nn").rglob("*.py")}
    versions = set()
    for name in module_names:
        file = getattr(sys.modules.get(name), "__file__", None)
        if file is None or not Path(file).is_file():
            return None
        all_files.add(Path(file))
        package = name.partition(".")[0]
        versions.add(f"{package} {getattr(sys.modules.get(package), '__version__', '')}")
    return sorted({hashlib.sha256(file.read_bytes()).hexdigest() for file in all_files} | versions)


def arithmetic_of(device: torch.device) -> list[object]:
    """What decides the last digits of a result, beside the precision."""
    if device.type == "cuda":
        uses_tf32 = torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32
        is_repeatable = torch.are_deterministic_algorithms_enabled()
        return [torch.cuda.get_device_name(device), *uses_tf32, is_repeatable]
    return [device.type, torch.backends.cpu.get_cpu_capability()]
