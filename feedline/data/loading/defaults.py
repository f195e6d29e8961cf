"""Replaces each `auto` of the config that depends on the data."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from feedline.config.schema import Config, LoaderConfig
from feedline.data.fields.base import ModelInput
from feedline.data.loading.context import RunContext
from feedline.data.reading.access import SampleAccess
from feedline.data.spec import are_mixed
from feedline.data.targets.base import TargetCodec

#: A sample with more values than an RGB image of this side is large.
_LARGE_SIDE = 128
_FINETUNE_BATCH, _TRANSFORMER_BATCH = 16, 32
_MOST_HALVINGS, _FEWEST_MASKS = 3, 4


def with_fitted_settings(
    config: Config, inputs: Sequence[ModelInput], task: str | None, target: TargetCodec | None
) -> Config:
    for kind in dict.fromkeys(map(type, inputs)):
        # Two inputs of one kind share its keys, and may have chosen differently.
        first, *others = (alike.settled(config) for alike in inputs if type(alike) is kind)
        if all(other == first for other in others):
            config = first
    if task and target:
        config = target.settled(replace(config, dataset=replace(config.dataset, task=task)))
    return config


def settled_loader(
    run: Config,
    inputs: Sequence[ModelInput],
    access: SampleAccess,
    training_samples: int,
    context: RunContext,
) -> LoaderConfig:
    config = run.loader
    if config.batch_size == "auto":
        target = access.scan.source.layout.task.codec
        of_model = context.model_defaults("image", target.outputs_per) if target.is_spatial else {}
        usual = _batch_size_for_masks if target.outputs_per == "pixel" else _batch_size
        size_for = of_model.get("batch_size") or partial(usual, run, inputs)
        config = replace(config, batch_size=size_for(training_samples))
    if config.pin_memory == "auto":
        config = replace(config, pin_memory=context.device.type == "cuda")
    if config.num_workers == "auto":
        config = replace(config, num_workers=_useful_workers(inputs, access))
    return config


def _batch_size(config: Config, inputs: Sequence[ModelInput], samples: int) -> int:
    if are_mixed([model_input.spec for model_input in inputs]):
        preferred = _mixed_batch_size(config, inputs, samples)
    elif config.trainer.recipe == "finetune":
        preferred = _FINETUNE_BATCH
    else:
        preferred = inputs[0].default_batch_size(samples) if len(inputs) == 1 else None
    if preferred:
        return preferred
    if samples < 5000:
        return 32
    if any(math.prod(model_input.spec.shape) > 3 * _LARGE_SIDE**2 for model_input in inputs):
        return 64
    if samples < 200_000 or any(model_input.has_pixels for model_input in inputs):
        return 128
    return 512


def _batch_size_for_masks(config: Config, inputs: Sequence[ModelInput], samples: int) -> int:
    """Large masks come in smaller batches: these fit in memory, and give few epochs more steps."""
    size = _batch_size(config, inputs, samples)
    if config.dataset.reading_version < 4:
        return size
    pixels = max(math.prod(image.spec.shape[1:]) for image in inputs if image.has_pixels)
    # Such masks get fewer epochs too, so each doubling of the pixels halves the batch twice.
    halvings = min(max(round(2 * math.log2(pixels / _LARGE_SIDE**2)), 0), _MOST_HALVINGS)
    return max(size >> halvings, _FEWEST_MASKS)


def _mixed_batch_size(config: Config, inputs: Sequence[ModelInput], samples: int) -> int | None:
    """A table comes last, and so has the last word: its network is then trained as it is alone."""
    if not config.model.stays_frozen:
        if any(model_input.needs_transformer for model_input in inputs):
            return _TRANSFORMER_BATCH
        if any(model_input.has_pixels for model_input in inputs):
            return None
    preferred = [model_input.default_batch_size(samples) for model_input in inputs]
    return next(filter(None, reversed(preferred)), None)


def _useful_workers(inputs: Sequence[ModelInput], access: SampleAccess) -> int:
    available = access.scan.blocks.workers
    if not access.has_all_decoded or any(model_input.is_costly for model_input in inputs):
        return available
    # A gather is over before a worker could be told of it, unless its rows lie far apart.
    if any(model_input.has_pixels for model_input in inputs) or access.scan.index.count < 100_000:
        return 0
    return min(available, 2)
