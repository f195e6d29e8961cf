"""A first look at some training samples, before any setting that depends on them is fixed."""

import logging
from contextlib import closing, suppress

import numpy as np
from zlib_ng.zlib_ng import crc32

from feedline.config.schema import Config
from feedline.data.columns.rows import Column, Rows, damage_error, join
from feedline.data.fields.array import ArrayCodec
from feedline.data.fields.text.tokens import TOKENS
from feedline.data.formats.infer.digits import lost_digits_warning
from feedline.data.formats.infer.targets import InferredSource
from feedline.data.reading.blocks import BlockReader
from feedline.data.reading.combined import CombinedSource
from feedline.errors import FeedlineError
from feedline.runtime.timeouts import call_with_timeout

log = logging.getLogger(__name__)
#: Of image files only the header is read, so many can be looked at.
_IMAGE_FILES = 1024
#: Their language chooses the encoder, and some of them may be in another.
_TEXTS = 256
_OTHER_SAMPLES = 32
_MOST_FROM_A_STREAM = 256


def first_look(source: CombinedSource, config: Config) -> Rows:
    """Undecoded samples, spread over an indexed source or from the start of a stream."""
    if not source.layout.probed_groups:
        return Rows.empty()
    has_image_files = source.layout.has_images and not source.runs_user_code
    count = _IMAGE_FILES if has_image_files and not config.dataset.limit else _OTHER_SAMPLES
    if any(group.form == TOKENS for group in source.layout.groups):
        count = max(count, _TEXTS)
    if source.is_indexed:
        rows = _spread(source, count, config.loader.timeout)
    else:
        rows = _first(source, min(count, _MOST_FROM_A_STREAM), config.loader.timeout)
    if not len(rows) and rows.damaged:
        raise damage_error(rows.damaged)
    if not len(rows):
        raise FeedlineError("The training data has no samples: the source gave nothing.")
    return rows


def _spread(source: CombinedSource, count: int, timeout: float) -> Rows:
    size = len(source.bounds["train"])
    if not size:
        return Rows.empty()
    positions = np.unique(np.linspace(0, size - 1, min(count, size)).astype(np.int64))
    if source.runs_user_code:
        return source.read(positions)  # It stays in the thread that it was written for.
    return call_with_timeout(lambda: source.read(positions), timeout)


def _first(source: CombinedSource, count: int, timeout: float) -> Rows:
    pieces = [Rows.empty()]
    # With a test for enough samples, even one that never holds, the shards are not listed first.
    blocks = BlockReader(source, 0, timeout).streamed(enough=lambda part, samples: False)
    with closing(blocks):
        for block in blocks:
            if block.ends_shard and block.ends_shard.part != "train":
                break
            pieces.append(block.rows)
            if sum(map(len, pieces)) >= count:
                break
    return join(pieces)


def warn_of_doubts(source: CombinedSource, examples: Rows) -> None:
    """What the format could not be sure of, and arrays that a model cannot tell apart."""
    warnings = list(source.train.doubts) if isinstance(source.train, InferredSource) else []
    for group in [] if source.keeps_samples else source.layout.groups:
        if issubclass(group.codec, ArrayCodec):
            numbers = _as_one_array(examples.columns[group.column])
            if warning := lost_digits_warning(group.fields[0].name, numbers, np.float32):
                warnings.append(warning)
    for warning in warnings:
        log.warning(warning)


def _as_one_array(column: Column) -> np.ndarray:
    """A row for each sample or, if they differ in shape, for each number."""
    if isinstance(column, np.ndarray):
        return column
    arrays = [np.asarray(value) for value in column]
    if len({array.shape for array in arrays}) == 1:
        return np.stack(arrays)
    return np.concatenate([array.reshape(-1) for array in arrays])


def warn_if_random(source: CombinedSource, examples: Rows, config: Config) -> None:
    """Reads the examples again, if they come from the user's code and will be split."""
    is_split = "val" not in source.parts and config.split.val
    if not (source.runs_user_code and is_split and len(examples)):
        return
    if config.trainer.steps_per_epoch:
        return  # An endless source may well give new samples each time.
    again = source.read(examples.ids, seed=1) if source.is_indexed else first_look(source, config)
    if rows_digest(again) != rows_digest(examples):
        log.warning(
            "The dataset augments or shuffles inside, and is split in two: validation is not "
            "repeatable, and may share samples with training. Give two objects, the second "
            'without any randomness: {"train": ..., "val": ...}'
        )


def rows_digest(rows: Rows) -> str:
    """Of every value that can be had as an array. Checkpoints keep it, so it must not change."""
    crc = 0
    for column in rows.columns.values():
        for value in column:
            with suppress(ValueError, TypeError, RuntimeError):
                array = np.asarray(value)
                if not array.dtype.hasobject:
                    crc = crc32(array.tobytes(), crc)
    return f"{crc:08x}"
