"""From sources to loaders: probe, scan, split, plan, measure."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from zlib_ng.zlib_ng import crc32

from feedline.config.schema import Config
from feedline.data.columns.moments import Moments
from feedline.data.columns.positions import PIECE, pieces, values_at
from feedline.data.columns.rows import Rows
from feedline.data.fields.array import ArrayInput
from feedline.data.fields.base import Input
from feedline.data.fields.image.codec import ImageInput
from feedline.data.fields.image.decoding import Decoder
from feedline.data.fields.image.settings import ImageSettings
from feedline.data.fields.table.codec import TableInput
from feedline.data.loading.context import Setting
from feedline.data.loading.data import Data
from feedline.data.loading.defaults import settled, with_declared_task
from feedline.data.loading.fingerprint import check_same_data, rows_digest
from feedline.data.loading.loader import Loader
from feedline.data.loading.setup import make_batching, training_feed
from feedline.data.reading.access import Supply
from feedline.data.reading.combined import Joined
from feedline.data.reading.probe import Probe
from feedline.data.reading.reader import SourceReader
from feedline.data.reading.scan import check_damage
from feedline.data.reading.scan_result import present
from feedline.data.sampling.order import Plan
from feedline.data.sampling.splits import Sides, take_sides
from feedline.data.source import Opened
from feedline.data.spec import DataSpec
from feedline.errors import FeedlineError
from feedline.runtime import machine
from feedline.runtime.randomness import key, shuffled_order
from feedline.runtime.workers import forks

log = logging.getLogger(__name__)
_MOST_AUTO_WORKERS = 16


def join_parts(opened: Opened, config: Config) -> Joined:
    window = config.dataset.window
    source = Joined(
        opened.parts,
        collated=config.loader.collate_fn is not None,
        past_targets=bool(window and config.dataset.horizon),
    )
    if window and source.layout.own_columns:
        raise FeedlineError("dataset.window is for tables, and this data has images or arrays.")
    return source


def prepare(source: Joined, opened: Opened, config: Config, setting: Setting) -> Data:
    if config.dataset.window:
        config = replace(config, split=replace(config.split, shuffle=False))
    probe = Probe(source, with_declared_task(source, config))
    examples = probe.rows() if source.layout.own_columns else Rows(np.arange(0), {})
    images = {
        column: probe.image_settings(examples, column, setting.of_model)
        for column in source.layout.images
    }
    if source.runs_user_code and "val" not in source.parts:
        probe.warn_if_random(examples)
    probed = source.layout.own_columns
    saved_plan = Plan(**setting.saved["plan"]) if setting.saved else None
    supply = open_supply(source, opened, config, images, examples, setting)
    try:
        survey = supply.scan(opened.code, block_size(images), saved_plan, is_audit=setting.is_audit)
        if source.layout.own_columns != probed:
            # The scan met images or arrays that the first samples did not have.
            supply.close()
            source.revise()
            return prepare(source, opened, config, setting)
        if not setting.is_audit:
            check_damage(survey, config.dataset)
        sides = take_sides(source, survey, config)
        fingerprint = _fingerprint(supply, sides, examples)
        if setting.saved:
            check_same_data(setting.saved["fingerprint"], fingerprint)
        plan = saved_plan or _common_plan(supply.natural_plan(), fingerprint, setting)
        supply.follow(plan, lambda: sides.readable)
        inputs = make_inputs(supply, images, examples, as_bytes=setting.as_bytes)
        for index, one in enumerate(inputs):
            if setting.saved:
                one.load_state_dict(setting.saved["inputs"][index])
            else:
                one.measure(lambda most: _training_rows(supply, sides, most))
        config = settled(probe.config, supply, sides, inputs, setting)
        return _data(supply, sides, inputs, config, setting, fingerprint)
    except BaseException:
        supply.close()
        raise


def open_supply(
    source: Joined,
    opened: Opened,
    config: Config,
    images: dict[str, ImageSettings],
    examples: Rows,
    setting: Setting,
) -> Supply:
    covers = [one.decoder.cover for one in images.values()]
    cover = None if None in covers else max(filter(None, covers), default=None)
    workers = config.loader.num_workers
    if workers == "auto":
        workers = min(max(machine.cores() // setting.local_ranks, 1), _MOST_AUTO_WORKERS)
        is_few = source.is_indexed and sum(map(len, source.bounds.values())) < 256
        if is_few and not any(one.is_resized for one in images.values()):
            workers = 0  # They are read before a worker has started.
        # For small samples, the trip from another process costs more than it saves.
        if source.runs_user_code and (not forks() or examples.size() < 10_000 * len(examples)):
            workers = 0
    reader = SourceReader(source, Decoder(cover, config.dataset.max_pixels))
    return Supply(reader, replace(config, dataset=opened.config), workers)


def block_size(images: dict[str, ImageSettings]) -> int:
    if any(one.decoder.cover is None for one in images.values()):
        return 16
    pixels = sum(one.size[0] * one.size[1] for one in images.values())
    return int(np.clip(2**19 // max(pixels, 1), 16, 512))


def make_inputs(
    supply: Supply, images: dict[str, ImageSettings], examples: Rows, *, as_bytes: bool = False
) -> list[Input]:
    layout = supply.source.layout
    if supply.source.keeps_samples:
        return []
    inputs: list[Input] = [
        ImageInput(column, one.name, images[column], as_bytes=as_bytes)
        if one.kind == "image"
        else ArrayInput(column, one.name, examples.columns[column])
        for column, one in layout.own_columns.items()
    ]
    if layout.numbers or layout.categories:
        inputs.append(TableInput(layout, supply.survey.codebook, supply.config.dataset.window))
    return inputs


def _training_rows(supply: Supply, sides: Sides, most: int | None) -> Iterator[Rows]:
    positions = sides.training_rows
    if most is None:
        return supply.rows(positions, max(2**19 // len(supply.source.layout.fields), 1))
    positions = positions[:: len(positions) // PIECE + 1]
    return supply.rows(np.sort(positions[shuffled_order(key("measure"), positions)[:most]]), 32)


def _fingerprint(supply: Supply, sides: Sides, examples: Rows) -> dict[str, Any]:
    survey, source = supply.survey, supply.source
    classes = sides.target.classes if sides.target else []
    if survey.cut_short and source.may_be_endless:
        return {"classes": classes}  # Its samples may well be new each time.
    has_files = next(source.files(), None) is not None
    labels = 0
    for piece in pieces(len(survey.targets)):
        labels = crc32(np.nan_to_num(survey.targets[piece], nan=-np.inf).tobytes(), labels)
    return {
        "samples": {side: len(positions) for side, positions in sides.positions.items()},
        "classes": classes,
        "fields": [one.name for one in source.layout.fields],
        "targets": f"{labels:08x}",
        "values": "".join(f"{crc:08x}" for crc in survey.checksums.values()),
        "content": survey.content if has_files else rows_digest(examples),
    }


def _common_plan(own: Plan, fingerprint: dict[str, Any], setting: Setting) -> Plan:
    answers = setting.gather((own, fingerprint))
    check_same_data(answers[0][1], fingerprint, "The ranks see different data", "on rank 0", "here")
    # Every rank can stream, but only one with a store can read a stream by position.
    return max(
        (plan for plan, _ in answers), key=lambda plan: (plan.kind == "streamed", plan.window)
    )


def _target_scale(stored: np.ndarray, sides: Sides) -> tuple[list[float], list[float]]:
    assert sides.target
    moments, least, most = Moments(), np.inf, -np.inf
    for some in filter(len, (one[present(one)] for one in values_at(stored, sides.training_rows))):
        moments.add(sides.target.encode(some).reshape(len(some), -1))
        least, most = np.minimum(least, some.min(axis=0)), np.maximum(most, some.max(axis=0))
    spread = np.minimum(moments.std, most - least)
    if ((np.abs(moments.mean) > 1e5 * spread) & (spread > 0)).any():
        log.warning(
            f"{sides.target.name} varies too little for its size: float32 keeps only seven "
            "digits. Subtract a constant from it."
        )
    return moments.mean.tolist(), moments.std.tolist()


def _data(
    supply: Supply,
    sides: Sides,
    inputs: list[Input],
    config: Config,
    setting: Setting,
    fingerprint: dict[str, Any],
) -> Data:
    target, steps = sides.target, config.trainer.steps_per_epoch
    batching = make_batching(supply, inputs, target, config, setting, sides)
    train = Loader(
        training_feed(supply, sides, config, setting),
        batching,
        seed=config.seed,
        drop_last=config.loader.drop_last,
        most_batches=steps and steps * config.trainer.accumulate,
    )
    val, test = (
        Loader(supply.feed(sides.positions[side], None), batching) for side in ("val", "test")
    )
    scale: tuple[list[float], list[float]] = ([], [])
    if setting.saved:
        scale = setting.saved["target_scale"]
    elif target and target.task == "regression":
        scale = _target_scale(supply.survey.targets, sides)
    classes = tuple(target.classes) if target else ()
    specs = tuple(one.spec for one in inputs)
    if batching.collate_fn:
        specs = train.collated_specs()
    task = target.task if target else None
    spec = DataSpec(specs, task, classes, len(classes or scale[0]), len(sides.positions["train"]))
    if target:
        spec = replace(
            spec,
            outputs=spec.outputs or len(target.columns),
            columns=tuple(target.columns),
            counts=tuple(target.counts(sides.stored("train"))),
            mask_values=tuple(target.mask_values),
        )
    close = batching.workers.close
    return Data(train, val, test, spec, config, inputs, sides, supply, scale, fingerprint, close)
