"""Builds folders of images, and reads them without the time that a whole run takes."""

import io
import json
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from helpers import with_slashes, write_file
from PIL import Image

from feedline.config.compose import compose
from feedline.data.opening import open_format
from feedline.plugins.search import import_plugin

IMAGE_FORMATS = ("imagefolder", "mapfile", "segmentation")
PETS = ["cat", "dog", "dog", "cat"]


@cache
def _png():
    content = io.BytesIO()
    Image.fromarray(np.eye(8, dtype=np.uint8)).save(content, "PNG")
    return content.getvalue()


def images(*patterns, count=4):
    """Writes `count` images for each pattern, with their numbers in place of {}."""
    paths = [pattern.format(index) for pattern in patterns for index in range(count)]
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(_png())
    return paths


def listing(path, line, header=None, labels=PETS):
    """Writes a line for each label. The line's pattern takes the number, and then the label."""
    lines = [line.format(index, label) for index, label in enumerate(labels)]
    write_file(path, "\n".join([header, *lines] if header else lines) + "\n")


def write_json(path, content):
    write_file(path, json.dumps(content))


@cache
def _defaults():
    return compose([]).config.dataset


def config_for(path, options=None, **keys):
    return replace(_defaults(), path=str(path), options=options or {}, **keys)


def sources(name, path, options=None, **keys):
    return open_format(config_for(path, options, format=name, **keys), use_cache=False).parts


def _portable(value):
    return with_slashes(value) if isinstance(value, str) else value


def read(name, path, options=None, **keys):
    """Each part's samples, as the image's path and its label or its mask's path."""
    samples = {}
    for part, source in sources(name, path, options, **keys).items():
        paths, targets = source.read(np.arange(len(source))).values()
        targets = targets.tolist() if hasattr(targets, "tolist") else targets
        pairs = zip(paths, targets, strict=True)
        samples[part] = [(_portable(path), _portable(target)) for path, target in pairs]
    return samples


def samples(pattern, targets=PETS):
    """What `read` gives for numbered images. `targets` are labels, or a pattern for four masks."""
    if isinstance(targets, str):
        targets = [targets.format(index) for index in range(4)]
    return [(pattern.format(index), target) for index, target in enumerate(targets)]


def recognised(path, options=None, **keys):
    config = config_for(path, options, **keys)
    plugins = {name: import_plugin("datasets", name, "sources") for name in IMAGE_FORMATS}
    return [name for name, plugin in plugins.items() if plugin.recognises(config)]
