"""Chooses how batches are made: the training order, the workers, and the way to the device."""

from typing import Any

import numpy as np
import torch

from feedline.config.schema import Config
from feedline.data.fields.base import Input
from feedline.data.fields.image.codec import ImageInput
from feedline.data.fields.image.placement import Aligner
from feedline.data.fields.image.settings import SMALL, SPATIAL_TASKS
from feedline.data.loading import resident
from feedline.data.loading.batches import Assembler, Finisher
from feedline.data.loading.context import Setting
from feedline.data.loading.loader import Batching
from feedline.data.reading.access import Supply
from feedline.data.reading.streams import BalancedFeed, EndlessFeed, Feed, UsersOrder
from feedline.data.sampling.splits import Sides
from feedline.data.sampling.views import WindowReader
from feedline.errors import FeedlineError
from feedline.plugins.references import resolve_callable
from feedline.runtime import machine
from feedline.runtime.transfer import Transfer
from feedline.runtime.workers import LazyWorkers

_GROUP_VALUES = 2**20


def make_batching(
    supply: Supply,
    inputs: list[Input],
    target: Any,
    config: Config,
    setting: Setting,
    sides: Sides | None = None,
) -> Batching:
    """With `sides`, whose samples come again and again, small data is kept on the device."""
    source, loader, window = supply.source, config.loader, config.dataset.window
    assert isinstance(loader.batch_size, int) and isinstance(loader.num_workers, int)
    collate_fn = loader.collate_fn and resolve_callable(loader.collate_fn, "loader.collate_fn")
    reader = (
        WindowReader(supply.reader, window, config.dataset.horizon) if window else supply.reader
    )
    transforms = config.dataset.transform or config.augment.transform
    user_code = bool(
        (source.runs_user_code and source.is_indexed) or (transforms and source.layout.images)
    )
    at_once = 1
    if not (user_code or collate_fn) and all(one.is_uniform for one in inputs):
        values = sum(int(np.prod(one.spec.shape)) for one in inputs) * loader.batch_size
        at_once = int(np.clip(_GROUP_VALUES // max(values, 1), 1, 64))
    # A stream without images has been parsed by the time it gets here.
    has_work = supply.plan.kind != "streamed" or source.layout.images
    count = loader.num_workers if has_work else 0
    is_stored = supply.reader.stored == supply.survey.count
    if is_stored and supply.plan.kind == "indexed" and not user_code:
        count = min(count, machine.cores())  # With no disk to wait for, more only take turns.
    aligner, pairs = None, config.dataset.flip_pairs
    if config.dataset.task in SPATIAL_TASKS:
        image = next(one for one in inputs if isinstance(one, ImageInput))
        aligner = Aligner(image, target, [] if pairs == "auto" else pairs)
    assembler = Assembler(reader, source, inputs, target, bool(collate_fn), aligner)
    transfer = Transfer(setting.device, bool(loader.pin_memory) and torch.cuda.is_available())
    is_decoded = is_stored or not source.train.worth_storing
    is_plain = not (user_code or collate_fn or window or aligner or supply.plan.kind == "streamed")
    if sides and is_plain and is_decoded and resident.fits(inputs, sides, setting.device):
        workers = resident.hold(assembler, sides, setting.device).workers()
    else:
        workers = LazyWorkers(
            assembler,
            count,
            loader.timeout,
            user_code=user_code,
            holds_gil=not is_decoded and not any(map(_is_photo, inputs)),
            then=None if collate_fn else transfer.staged,
        )
    finisher = Finisher(source, inputs, transfer)
    return Batching(
        workers, finisher, loader.batch_size, at_once, collate_fn, setting.rank, setting.ranks
    )


def _is_photo(one: Input) -> bool:
    """Its decoding is mostly outside Python, and its batches are costly to send through a pipe."""
    return isinstance(one, ImageInput) and max(one.settings.size) > SMALL


def training_feed(supply: Supply, sides: Sides, config: Config, setting: Setting) -> Feed:
    source, survey, positions = supply.source, supply.survey, sides.positions["train"]
    seed = config.seed if config.loader.shuffle else None
    balances = config.trainer.balance == "sampling"
    if (balances or setting.sampler is not None) and supply.plan.kind == "streamed":
        raise FeedlineError(
            "A sampler needs data that can be read by position, or a store."
            + " trainer.balance=weights works on a stream too." * balances
        )
    if setting.sampler is not None:
        return UsersOrder(setting.sampler, positions, survey.count, config.seed)
    if balances:
        if not sides.target or sides.target.task != "classification":
            raise FeedlineError("trainer.balance=sampling needs one class for each sample.")
        classes = np.concatenate(list(map(sides.target.encode, sides.stored("train"))))
        return BalancedFeed(positions, classes, config.seed)
    steps = config.trainer.steps_per_epoch
    if steps and "train" in survey.cut_short and source.may_be_endless and not config.dataset.limit:
        left_out = np.setdiff1d(survey.bounds(source)["train"], positions)
        size = steps * config.trainer.accumulate * int(config.loader.batch_size)
        return EndlessFeed(source, survey, left_out, supply.plan, seed, size)
    is_whole = "val" in source.parts or not len(sides.positions["val"])
    return supply.feed(positions, seed, varies=is_whole)
