"""From sources to loaders: probe, scan, split, plan, measure."""

import logging
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from feedline.config.schema import Config
from feedline.data import machine
from feedline.data.aligning import Aligner
from feedline.data.batching import Assembler, Finisher
from feedline.data.dataset import Data
from feedline.data.feeds import BalancedFeed, EndlessFeed, Feed, UsersOrder
from feedline.data.fingerprint import check_same_data, rows_digest
from feedline.data.images.decoding import Decoder
from feedline.data.images.settings import PRESET_KEYS, SPATIAL_TASKS, ImageSettings
from feedline.data.inputs import Input
from feedline.data.inputs.array import ArrayInput
from feedline.data.inputs.image import ImageInput
from feedline.data.inputs.moments import Moments
from feedline.data.inputs.table import TableInput
from feedline.data.joined import Joined
from feedline.data.loader import Batching, Loader
from feedline.data.order import Plan
from feedline.data.points import mirrored_pairs
from feedline.data.probe import Probe
from feedline.data.randomness import key, shuffled_order
from feedline.data.reader import SourceReader
from feedline.data.rows import Rows
from feedline.data.scan import check_damage
from feedline.data.sides import Sides, take_sides
from feedline.data.source import Opened
from feedline.data.spec import DataSpec
from feedline.data.supply import Supply
from feedline.data.survey import present
from feedline.data.target import declared_task
from feedline.data.windows import WindowReader
from feedline.data.workers import LazyWorkers, forks
from feedline.errors import FeedlineError
from feedline.references import resolve_callable

log = logging.getLogger(__name__)
_GROUP_VALUES = 2**20
_MOST_AUTO_WORKERS = 16


@dataclass
class Setting:
    """What the data must fit, beside the config."""

    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    #: The image size, channels and normalisation that the model wants.
    of_model: dict[str, Any] = field(default_factory=dict)
    sampler: Any = None
    #: A checkpoint's `Data.state_dict()`, to go on with.
    saved: dict[str, Any] | None = None
    rank: int = 0
    ranks: int = 1
    local_ranks: int = 1
    #: Gives every rank's value.
    gather: Callable[[Any], list[Any]] = lambda value: [value]
    is_audit: bool = False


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
    probe = Probe(source, _with_declared_task(source, config))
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
        inputs = make_inputs(supply, images, examples)
        for index, one in enumerate(inputs):
            if setting.saved:
                one.load_state_dict(setting.saved["inputs"][index])
            else:
                one.measure(lambda most: _training_rows(supply, sides, most))
        config = _settled(probe.config, supply, sides, inputs, setting)
        return _data(supply, sides, inputs, config, setting, fingerprint)
    except BaseException:
        supply.close()
        raise


def _with_declared_task(source: Joined, config: Config) -> Config:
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


def make_inputs(supply: Supply, images: dict[str, ImageSettings], examples: Rows) -> list[Input]:
    layout = supply.source.layout
    if supply.source.keeps_samples:
        return []
    inputs: list[Input] = [
        ImageInput(column, one.name, images[column])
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
    return supply.rows(np.sort(positions[shuffled_order(key("measure"), positions)[:most]]), 32)


def _fingerprint(supply: Supply, sides: Sides, examples: Rows) -> dict[str, Any]:
    survey, source = supply.survey, supply.source
    classes = sides.target.classes if sides.target else []
    if survey.cut_short and source.may_be_endless:
        return {"classes": classes}  # Its samples may well be new each time.
    has_files = next(source.files(), None) is not None
    labels = np.nan_to_num(survey.targets, nan=-np.inf)
    return {
        "samples": {side: len(positions) for side, positions in sides.positions.items()},
        "classes": classes,
        "fields": [one.name for one in source.layout.fields],
        "targets": f"{zlib.crc32(labels.tobytes()):08x}",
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


def _settled(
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
    # A gather from the store is over before a worker could be told of it.
    is_light = supply.reader.stored == supply.survey.count and not any(
        one.is_heavy for one in images
    )
    if loader.num_workers == "auto":
        loader = replace(loader, num_workers=0 if is_light else supply.workers)
    return replace(config, dataset=dataset, augment=augment, loader=loader)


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


def make_batching(
    supply: Supply, inputs: list[Input], target: Any, config: Config, setting: Setting
) -> Batching:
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
    aligner, pairs = None, config.dataset.flip_pairs
    if config.dataset.task in SPATIAL_TASKS:
        image = next(one for one in inputs if isinstance(one, ImageInput))
        aligner = Aligner(image, target, [] if pairs == "auto" else pairs)
    workers = LazyWorkers(
        Assembler(reader, source, inputs, target, bool(collate_fn), aligner),
        loader.num_workers if has_work else 0,
        loader.timeout,
        user_code=user_code,
        holds_gil=supply.reader.stored < supply.survey.count and source.train.worth_storing,
    )
    pins = bool(loader.pin_memory) and torch.cuda.is_available()
    finisher = Finisher(source, inputs, setting.device, pins)
    return Batching(
        workers, finisher, loader.batch_size, at_once, collate_fn, setting.rank, setting.ranks
    )


def _training_feed(supply: Supply, sides: Sides, config: Config, setting: Setting) -> Feed:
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
        return BalancedFeed(positions, sides.target.encode(sides.stored("train")), config.seed)
    steps = config.trainer.steps_per_epoch
    if steps and "train" in survey.cut_short and source.may_be_endless and not config.dataset.limit:
        left_out = np.setdiff1d(survey.bounds(source)["train"], positions)
        size = steps * config.trainer.accumulate * int(config.loader.batch_size)
        return EndlessFeed(source, survey, left_out, supply.plan, seed, size)
    is_whole = "val" in source.parts or not len(sides.positions["val"])
    return supply.feed(positions, seed, varies=is_whole)


def _data(
    supply: Supply,
    sides: Sides,
    inputs: list[Input],
    config: Config,
    setting: Setting,
    fingerprint: dict[str, Any],
) -> Data:
    target, steps = sides.target, config.trainer.steps_per_epoch
    batching = make_batching(supply, inputs, target, config, setting)
    train = Loader(
        _training_feed(supply, sides, config, setting),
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
        stored = supply.survey.targets[sides.training_rows]
        stored = stored[present(stored)]
        moments = Moments()
        moments.add(target.encode(stored).reshape(len(stored), -1))
        scale = (moments.mean.tolist(), moments.std.tolist())
        if (np.abs(moments.mean) > 1e5 * stored.std(axis=0)).any() and stored.std() > 0:
            log.warning(
                f"{target.name} varies too little for its size: float32 keeps only seven digits. "
                "Subtract a constant from it."
            )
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
