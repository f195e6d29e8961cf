"""From a config to loaders, for training, checking and predicting alike: open, scan, split, fit."""

import logging
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from feedline.config.schema import Config, DatasetConfig
from feedline.config.sources.locations import name_hosts
from feedline.data.columns.rows import Rows
from feedline.data.fields.base import CodecContext
from feedline.data.fields.registry import forms_by_kind
from feedline.data.loading.context import Purpose, RunContext
from feedline.data.loading.data import Data
from feedline.data.loading.defaults import settled_loader, with_fitted_settings
from feedline.data.loading.fingerprint import (
    Fingerprint,
    check_ranks_agree,
    check_unchanged,
    take_fingerprint,
)
from feedline.data.loading.fitting import (
    check_new_inputs,
    describe_for_model,
    fit_statistics,
)
from feedline.data.loading.samples import ChosenSamples, choose_samples
from feedline.data.loading.setup import make_loaders
from feedline.data.opening import open_format
from feedline.data.reading.access import choose_plan, open_access
from feedline.data.reading.combined import CombinedSource
from feedline.data.reading.layout import LayoutRequest
from feedline.data.reading.probe import warn_if_random
from feedline.data.reading.scan import ProbedSource, choose_workers, open_cache_entry, probe, scan
from feedline.data.reading.scan_result import ScanResult
from feedline.data.reading.scanner import ScanOptions, check_damage
from feedline.data.sampling.choice import view_for
from feedline.data.sampling.order import OrderPlan
from feedline.data.source import OpenedFormat
from feedline.files.system import finish_opening, opening

log = logging.getLogger(__name__)


def prepare(config: Config, context: RunContext, opened: OpenedFormat | None = None) -> Data:
    """`opened` takes the place of the config's format, for objects from Python."""
    view = view_for(config.dataset)
    saved, is_inference = context.saved, context.purpose.is_inference
    if view.is_ordered:
        config = replace(config, split=replace(config.split, shuffle=False))
    with ExitStack() as cleanup:
        source = _open_source(config, context, opened)
        if any(part.uses_device for part in source.parts.values()):
            config = _without_workers(config)
        probed, scanned = _scan_source(source, config, context, cleanup)
        config = probed.context.config

        view = view_for(config.dataset, source.train)
        samples = choose_samples(scanned, view, config, context)
        fingerprint = _checked_fingerprint(scanned, samples, probed.context.examples, context)
        plan = _agreed_plan(choose_plan(scanned, view), fingerprint, context)
        access = open_access(scanned, plan, samples.splits.readable_rows)

        samples, inputs, target_scale = fit_statistics(access, samples, config, saved)
        splits, target = samples.splits, samples.target
        if not is_inference:
            config = with_fitted_settings(config, inputs, samples.task, target)
        training_samples = len(splits.positions["train"])
        loader = settled_loader(config, inputs, access, training_samples, context)
        config = replace(config, loader=loader)

        loaders = make_loaders(access, splits, inputs, target, config, context)
        cleanup.callback(loaders["train"].pipeline.workers.close)
        if saved and is_inference:
            spec = saved.spec
            check_new_inputs(inputs, spec, is_collated=loader.collate_fn is not None)
        else:
            spec = describe_for_model(inputs, samples, loaders["train"])
        return Data(
            train=loaders["train"],
            val=loaders["val"],
            test=loaders["test"],
            spec=spec,
            config=config,
            inputs=inputs,
            target=target,
            target_scale=target_scale,
            splits=splits,
            access=access,
            fingerprint=fingerprint,
            cleanup=cleanup.pop_all(),
        )


def format_config(config: Config, context: RunContext) -> DatasetConfig:
    """The `dataset` keys, with what else a format must know about the run."""
    dataset = replace(config.dataset, is_collated=config.loader.collate_fn is not None)
    if dataset.task != "auto":
        codec = context.tasks[dataset.task]
        dataset = replace(dataset, label_form=codec.label_form, target_kinds=tuple(codec.kinds))
    if context.saved and context.purpose.is_inference:
        spec = context.saved.spec
        mask_values = dict(zip(spec.classes, spec.mask_values, strict=False))
        kinds = {field.name: field.kind for field in context.saved.fields}
        dataset = replace(dataset, trained_mask_values=mask_values, trained_kinds=kinds)
    loader, split = config.loader, config.split
    dataset = replace(dataset, uses_cache=loader.uses_cache, cache_limit=loader.cache_limit)
    return replace(dataset, group=split.group, time=split.time, split_column=split.column)


def _open_source(
    config: Config, context: RunContext, opened: OpenedFormat | None
) -> CombinedSource:
    """One rank on each machine lists the files, and hands the list to the others."""
    saved = context.saved
    request = LayoutRequest(
        context.tasks,
        config.dataset.task,
        view_for(config.dataset),
        has_collate_fn=config.loader.collate_fn is not None,
        forms=forms_by_kind(context.model_defaults, saved.input_states if saved else []),
        trained_inputs=saved.fields if saved and context.purpose.is_inference else None,
    )
    uses_cache = config.loader.uses_cache

    def open_and_stamp() -> CombinedSource:
        parts = opened or open_format(format_config(config, context), use_cache=uses_cache)
        source = CombinedSource(parts, request)
        if uses_cache and not config.dataset.limit:
            source.stamp  # noqa: B018 (it is cached now, so that the other ranks get it too)
        return source

    name_hosts(config.dataset)
    with opening(uses_cache=uses_cache, cache_limit=config.loader.cache_limit):
        source = context.ranks.once_per_machine(
            open_and_stamp, lambda source: source.could_be_stored
        )
    finish_opening(source.files(), is_trial=config.dataset.limit is not None)
    return source


def _without_workers(config: Config) -> Config:
    log.info(
        "The dataset gives tensors on a GPU, so it is read without workers. It is faster to give "
        "them on the CPU, and to leave the moving to feedline."
    )
    return replace(config, loader=replace(config.loader, num_workers=0))


def _scan_source(
    source: CombinedSource, config: Config, context: RunContext, cleanup: ExitStack
) -> tuple[ProbedSource, ScanResult]:
    probed = probe(source, config, partial(_codec_context, config, context))
    source, purpose = probed.source, context.purpose
    if not purpose.is_inference:
        warn_if_random(source, probed.context.examples, config)
    # A run that began as a stream goes on as one, so a store would be of no use to it.
    is_streamed = context.saved is not None and context.saved.plan.is_streamed
    entry = None if is_streamed else open_cache_entry(probed, config)
    if entry:
        cleanup.callback(entry.release)
    options = ScanOptions(
        dataset=source.opened.config,
        workers=choose_workers(probed, config.loader.num_workers, context.processes_on_machine),
        timeout=config.loader.timeout,
        allows_endless=source.may_be_endless and config.trainer.steps_per_epoch is not None,
        is_audit=purpose is Purpose.CHECK,
        needs_digest=purpose is Purpose.TRAIN,
        keeps_order=view_for(config.dataset).spans_rows,
    )
    probed, scanned = scan(probed, options, entry)
    if purpose is not Purpose.CHECK:
        check_damage(scanned.index, config.dataset)
    return probed, scanned


def _codec_context(
    config: Config, context: RunContext, source: CombinedSource, examples: Rows
) -> CodecContext:
    """A task that the fields declare may change how inputs are stored, so it is settled first."""
    layout, dataset = source.layout, config.dataset
    target_codec = layout.task.codec
    if layout.task.name:
        dataset = replace(dataset, task=layout.task.name)
    if layout.target:
        dataset = target_codec.settled_before_scan(layout.target, dataset)
    columns = [group.column for group in layout.groups]
    saved_states = context.saved.input_states if context.saved else []
    return CodecContext(
        config=replace(config, dataset=dataset),
        examples=examples,
        saved=dict(zip(columns, saved_states, strict=False)),
        model_defaults=partial(context.model_defaults, outputs_per=target_codec.outputs_per),
        has_spatial_target=target_codec.is_spatial,
        outputs_per=target_codec.outputs_per,
        default_augment=target_codec.default_augment(dataset),
        window=view_for(dataset).window,
        as_bytes=context.as_bytes,
        is_inference=context.purpose.is_inference,
        has_several_inputs=len(columns) > 1,
        needed_side=partial(target_codec.needed_side, examples, config=dataset),
    )


def _checked_fingerprint(
    scanned: ScanResult, samples: ChosenSamples, examples: Rows, context: RunContext
) -> Fingerprint:
    """Only a run that can be resumed needs one."""
    if context.purpose is not Purpose.TRAIN:
        return {}
    classes = samples.target.classes if samples.target else []
    saved = context.saved.fingerprint if context.saved else {}
    fingerprint = take_fingerprint(scanned, samples.splits, classes, examples, saved)
    check_unchanged(saved, fingerprint)
    return fingerprint


def _agreed_plan(plan: OrderPlan, fingerprint: Fingerprint, context: RunContext) -> OrderPlan:
    """The saved plan of a resumed run, or else the one that suits every rank."""
    if context.saved and not context.purpose.is_inference:
        return context.saved.plan
    plans, fingerprints = zip(*context.ranks.gather((plan, fingerprint)), strict=True)
    check_ranks_agree(fingerprints[0], fingerprint)
    # Every rank can stream, but only one with a store can read a stream by position.
    return max(plans, key=lambda plan: (plan.is_streamed, plan.window))
