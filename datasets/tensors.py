"""Arrays that share a first dimension: .npz, .npy, .pt or safetensors, or a TensorDataset."""

import re
from pathlib import Path
from typing import Any

from feedline import Arrays, DatasetConfig, FeedlineError, list_files
from feedline.data.formats.arrays.files import SUFFIXES, load_arrays
from feedline.files.listing import part_in, part_named
from feedline.plugins.references import resolve


def sources(config: DatasetConfig, *, factory: Any = None) -> dict[str, Arrays]:
    if factory is not None:
        given = resolve(factory, "dataset.factory")
        given = given() if callable(given) else given
        given = getattr(given, "tensors", given)
        named = given if isinstance(given, dict) else {str(at): one for at, one in enumerate(given)}
        return {"train": Arrays(named, config)}
    arrays: dict[str, dict[str, Any]] = {}
    files: dict[str, list[Path]] = {}
    for part, path in config.paths().items():
        found = [
            (file, *item)
            for file in list_files(path, SUFFIXES)
            for item in load_arrays(file).items()
        ]
        # x_train and x_test are one array's parts, and so are x in train.npz and x in test.npz.
        sides = [part_in(name) or part_in(file.name) for file, name, _ in found]
        is_parted = part == "train" and "train" in sides and len(set(sides) - {""}) > 1
        for (file, name, array), side in zip(found, sides, strict=True):
            if is_parted and not side:
                continue
            side = side if is_parted else part
            name = "_".join(word for word in re.split("[_-]", name) if not part_named(word)) or name
            if name in arrays.setdefault(side, {}):
                raise FeedlineError(f"Several files in {path} hold an array {name}. Name one file.")
            arrays[side][name] = array
            files[side] = list(dict.fromkeys([*files.get(side, []), file]))
    return {side: Arrays(named, config, files=files[side]) for side, named in arrays.items()}
