"""Settles each `auto` of the config that depends on the data."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from feedline.config.schema import Config
from feedline.data.fields.base import Input
from feedline.data.fields.image.codec import ImageInput
from feedline.data.fields.image.settings import PRESET_KEYS, SPATIAL_TASKS
from feedline.data.fields.table.codec import TableInput
from feedline.data.loading.context import Setting
from feedline.data.reading.access import Supply
from feedline.data.reading.combined import Joined
from feedline.data.sampling.splits import Sides
from feedline.data.targets.base import declared_task
from feedline.data.targets.point_names import mirrored_pairs
from feedline.errors import FeedlineError

log = logging.getLogger(__name__)


def with_declared_task(source: Joined, config: Config) -> Config:
    """Points and masks change how images are fitted, so they must be known before the scan."""
    layout, pairs = source.layout, config.dataset.flip_pairs
    task: Any = declared_task(layout, config.dataset.task)
    if task in SPATIAL_TASKS and (len(layout.images) != 1 or config.loader.collate_fn):
        raise FeedlineError(
            f"dataset.task={task} needs one image in each sample, and no loader.collate_fn. "
            f"dataset={'mapfile' if task == 'keypoints' else task} reads such data."
        )
    if task == "keypoints" and pairs == "auto" and layout.target:
        pairs = mirrored_pairs(layout.target.names) or pairs
    return replace(config, dataset=replace(config.dataset, task=task, flip_pairs=pairs))


def settled(
    config: Config, supply: Supply, sides: Sides, inputs: list[Input], setting: Setting
) -> Config:
    dataset, augment, loader = config.dataset, config.augment, config.loader
    if sides.target:
        dataset = replace(dataset, task=sides.target.task)
    if sides.target and sides.target.task == "segmentation":
        dataset = replace(dataset, ignore_index=sides.target.ignored)
    images = [one for one in inputs if isinstance(one, ImageInput)]
    if len(images) == 1:
        state = images[0].state_dict()
        sizes = {"image_size": state["size"] or "original", "channels": state["channels"]}
        dataset = replace(dataset, mean=state["mean"], std=state["std"], **sizes)
        augment = replace(augment, **{name: state["augment"][name] for name in PRESET_KEYS})
    if sides.target and sides.target.task == "keypoints":
        _check_flip_pairs(dataset.flip_pairs, len(sides.target.columns) // 2, augment.flip is True)
    if loader.batch_size == "auto":
        count = len(sides.positions["train"])
        is_large = any(np.prod(one.spec.shape) > 3 * 128**2 for one in inputs)
        size = 32 if count < 5000 else 64 if is_large else 128 if count < 200_000 or images else 512
        if isinstance(inputs[0] if inputs else None, TableInput) and count < 5000:
            size = 32 if count < 640 else 64 if count < 2000 else 128
        loader = replace(loader, batch_size=size)
    if loader.pin_memory == "auto":
        loader = replace(loader, pin_memory=setting.device.type == "cuda")
    if loader.num_workers == "auto":
        loader = replace(loader, num_workers=_useful_workers(supply, images))
    return replace(config, dataset=dataset, augment=augment, loader=loader)


def _useful_workers(supply: Supply, images: list[ImageInput]) -> int:
    if supply.reader.stored < supply.survey.count or any(one.is_heavy for one in images):
        return supply.workers
    # A gather is over before a worker could be told of it, unless its rows lie far apart.
    return 0 if images or supply.survey.count < 100_000 else min(supply.workers, 2)


def _check_flip_pairs(pairs: Any, points: int, flips: bool) -> None:
    if pairs == "auto":
        if flips and points > 1:
            log.warning(
                "A flip mirrors the points, but swaps none: a left eye would stay the left eye. "
                "Name the pairs, as in 'dataset.flip_pairs=[[0,1]]', or say [] if there are none."
            )
        return
    used = [point for pair in pairs for point in pair]
    if len(set(used)) < len(used) or max(used, default=0) >= points:
        raise FeedlineError(
            f"dataset.flip_pairs must name each point at most once, from 0 to {points - 1}."
        )
