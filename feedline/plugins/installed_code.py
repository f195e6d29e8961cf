"""Which installed classes and functions a stored run may call, and with what.

Text is what turns an ordinary function into a way to run code or to write files: it can be a
command, source code or a path. So only those that are known to need it may be given any.
"""

import inspect
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from feedline.files.mentions import exists
from feedline.files.system import is_file
from feedline.plugins.origins import defining_module

# Libraries take these to run code from a hub, or to unpickle a file.
_LOADING_OPTIONS = re.compile(
    r".*(remote_code|(attn|experts)_implementation|kernel_config|(use|all)_kernels|weights_only"
    r"|checkpoint_path|pretrained_cfg).*"
)
_BUILT_IN_KERNELS = re.compile(r"eager|sdpa|flex_attention|flash_attention_\d|\w+_mm")
_ENTRY_POINT = re.compile(r"(\w*_)?(main|cli)")
_PARTS_OF_TRAINING = re.compile(r"transforms?|(auto_)?augment(ations?)?|metrics?|loss(es)?")
_PLAIN_WORD = re.compile(r"[\w-]*")


def objection(target: Any, arguments: object, *, makes_data: bool) -> str | None:
    """Why `target` may not be called with these stored arguments. None if it may."""
    while isinstance(target, partial):
        target = target.func
    if _ENTRY_POINT.fullmatch(str(getattr(target, "__name__", ""))):
        return "it starts a program"
    texts = list(texts_in(arguments))
    if not texts:
        return None
    # Whatever makes data could pass its text on, as samples, to a collate_fn.
    if not makes_data and (_is_part_of_training(target, texts) or _is_known_function(target)):
        return None
    return "it is installed code that would be given text"


def loading_option(value: object) -> str | None:
    """The name of an option, at any depth, that makes a library load code or a pickle."""
    if isinstance(value, Mapping):
        for name, item in value.items():
            if _LOADING_OPTIONS.fullmatch(str(name)) and not _is_harmless(str(name), item):
                return str(name)
        value = list(value.values())
    if isinstance(value, list | tuple):
        return next(filter(None, map(loading_option, value)), None)
    return None


def loaded_paths(arguments: object) -> Iterator[Path]:
    """The files and folders here that the arguments name."""
    for text in texts_in(arguments):
        # timm writes a folder as local-dir:PATH.
        path = re.sub(r"^local[-_]dir:", "", text)
        # A run's folder may be named like its model. Libraries take it only if it has a config.
        is_model_folder = is_file(f"{path}/config.json")
        has_folders = "/" in path or os.sep in path
        if path and (is_model_folder or is_file(path) or (has_folders and exists(path))):
            yield Path(path).expanduser()


def by_name(target: Any, positional: Sequence[Any]) -> dict[str, Any]:
    """Positional arguments under their parameters' names."""
    try:
        return dict(inspect.signature(target).bind_partial(*positional).arguments)
    except (TypeError, ValueError):
        return {"arguments": list(positional)}


def texts_in(value: object) -> Iterator[str]:
    """At any depth. Bytes count, and so do the keys of a mapping."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, bytes | bytearray):
        yield value.decode(errors="replace")
    elif isinstance(value, Mapping):
        yield from texts_in(list(value.items()))
    elif isinstance(value, list | tuple | set):
        for item in value:
            yield from texts_in(item)


def _is_harmless(name: str, value: object) -> bool:
    if name == "weights_only":
        return value is True
    if "_implementation" in name:
        return all(map(_BUILT_IN_KERNELS.fullmatch, texts_in(value)))
    if name.startswith("pretrained_cfg"):
        # A tag in timm's own registry, or such settings as the size of the input, load nothing.
        return not isinstance(value, Mapping) or not value.keys() & {"file", "url", "custom_load"}
    return not value


def _is_part_of_training(target: object, texts: list[str]) -> bool:
    """Whether it is the class of a module, a loss, an optimiser, a transform or a metric."""
    import torch  # This module is imported before --help, which must stay quick.

    if not inspect.isclass(target):
        return False
    if issubclass(target, torch.nn.Module | torch.optim.Optimizer):
        return True
    if not any("__call__" in vars(base) for base in target.__mro__):
        return False
    # Transforms and metrics have no common base. Other classes can be called too, and some
    # evaluate their text, so one from a module of another name gets only words such as "macro".
    module_names = [name for base in target.__mro__ for name in base.__module__.split(".")]
    is_named_so = any(map(_PARTS_OF_TRAINING.fullmatch, module_names))
    return is_named_so or all(map(_PLAIN_WORD.fullmatch, texts))


def _is_known_function(target: object) -> bool:
    """Whether it is a metric of scikit-learn's, or makes a model of a well-known library."""
    if not inspect.isroutine(target):
        return False
    module, name = f"{defining_module(target)}.", target.__name__
    if module.startswith("torchvision.models."):
        from torchvision.models import list_models

        return name == "get_model" or name in list_models()
    if module.startswith("timm.models."):
        from timm import is_model

        return name == "create_model" or is_model(name)
    if module.startswith("transformers."):
        return name == "from_pretrained"
    return module.startswith("sklearn.metrics.")
