"""What is learnt from the training samples before training: each input's state, and the spec."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from feedline.config.schema import Config
from feedline.data.columns.positions import PIECE, pieces, values_at
from feedline.data.columns.rows import Rows
from feedline.data.fields.base import ModelInput, TargetFacts
from feedline.data.fields.table.forecast import ForecastInput
from feedline.data.loading.context import SavedData
from feedline.data.loading.loader import Loader
from feedline.data.loading.samples import ChosenSamples
from feedline.data.reading.access import SampleAccess
from feedline.data.reading.scan_result import ScanResult
from feedline.data.sampling.splits import Splits
from feedline.data.sampling.windows.fitting import TrainingSeries, fit_forecast
from feedline.data.sampling.windows.sliding import WindowView
from feedline.data.spec import DataSpec, InputSpec, TargetScale
from feedline.data.targets.stored import StoredTargets, holds_numbers
from feedline.runtime.randomness import key, shuffled_order
from feedline.runtime.transfer import tensors_in

_VALUES_AT_ONCE = 2**19
_SAMPLED_ROWS_AT_ONCE = 32


class Fitted(NamedTuple):
    samples: ChosenSamples
    inputs: list[ModelInput]
    target_scale: TargetScale


def fit_statistics(
    access: SampleAccess, samples: ChosenSamples, config: Config, saved: SavedData | None
) -> Fitted:
    """A saved run keeps what it fitted at its start."""
    inputs = _fit_inputs(access, samples.splits, saved)
    fitted = Fitted(samples, inputs, _fit_target_scale(samples, saved))
    is_forecast = saved.spec.forecast if saved else _is_forecast(access.scan, samples, config)
    return _as_forecast(fitted, access, config, saved) if is_forecast else fitted


def _is_forecast(scan: ScanResult, samples: ChosenSamples, config: Config) -> bool:
    layout, target = scan.source.layout, samples.target
    if not (target and target.can_be_forecast and samples.splits.view.uses_past_targets):
        return False
    are_number_columns = all(holds_numbers(field) and not field.names for field in layout.targets)
    return are_number_columns and len(layout.groups) == 1 and config.loader.collate_fn is None


def _as_forecast(
    fitted: Fitted, access: SampleAccess, config: Config, saved: SavedData | None
) -> Fitted:
    samples, (table,), scale = fitted
    view = samples.splits.view
    assert isinstance(view, WindowView)
    series = TrainingSeries.of(view.timeline, samples.splits)
    if saved and saved.spec.forecast:
        forecast = saved.spec.forecast
    else:
        forecast, scale = fit_forecast(series, table.spec, scale, config.dataset)
    splits = replace(
        samples.splits,
        view=view.with_forecast(forecast),
        forecast=forecast,
        scales=series.scales(forecast.season),
    )
    if forecast.steps is None:
        return Fitted(replace(samples, splits=splits), [table], scale)
    model_input = ForecastInput(table, forecast, scale)
    if forecast.future_rows and not view.needs_targets:
        reader, positions = splits.view.reader(access.reader), splits.positions["test"]
        for piece in pieces(len(positions), _SAMPLED_ROWS_AT_ONCE):
            model_input.check_future(reader.load(positions[piece]))
    return Fitted(replace(samples, splits=splits), [model_input], scale)


def _fit_inputs(access: SampleAccess, splits: Splits, saved: SavedData | None) -> list[ModelInput]:
    inputs: list[ModelInput] = []
    for index, codec in enumerate(access.scan.reader.codecs):
        codebook = access.scan.codebooks.by_column.get(codec.column)
        if saved:
            state = saved.input_states[index]
        else:
            state = codec.fit(partial(_training_rows, access, splits), codebook)
            if codec.has_pixels and (target := _target_facts(access.scan)):
                state = codec.suited_to(state, target)
        model_input = codec.model_input(state, codebook)
        spec = model_input.spec
        # A table's input is called features, and so may a column of text or images be.
        if spec.has_columns and any(other.spec.name == spec.name for other in inputs):
            model_input.spec = replace(spec, name=spec.field)
        inputs.append(model_input)
    return inputs


def _target_facts(scan: ScanResult) -> TargetFacts | None:
    layout, index = scan.source.layout, scan.index
    if layout.target is None:
        return None
    part = index.parts["train"]
    stored = StoredTargets(layout.target, index.targets[part.start : part.stop], index.labels)
    codec = layout.task.codec_for(stored)
    # A task that was known before the scan has had its say already.
    augment = None if layout.task.name else codec.default_augment(scan.source.opened.config)
    return TargetFacts(codec.class_names(stored), augment)


def _training_rows(access: SampleAccess, splits: Splits, most: int | None) -> Iterator[Rows]:
    positions = splits.training_rows
    if most is None:
        fields = len(access.scan.source.layout.fields)
        return access.rows(positions, max(_VALUES_AT_ONCE // fields, 1))
    # The positions are thinned first, so that sorting their draws takes little memory.
    stride = len(positions) // PIECE + 1
    positions = positions[::stride]
    drawn = positions[shuffled_order(key("measure"), positions)[:most]]
    return access.rows(np.sort(drawn), _SAMPLED_ROWS_AT_ONCE)


def _fit_target_scale(samples: ChosenSamples, saved: SavedData | None) -> TargetScale:
    if saved:
        return saved.target_scale
    if samples.target is None:
        return [], []
    splits = samples.splits
    return samples.target.scale(values_at(splits.index.targets, splits.training_rows))


def describe_for_model(
    inputs: Sequence[ModelInput], samples: ChosenSamples, train: Loader
) -> DataSpec:
    specs = tuple(model_input.spec for model_input in inputs)
    if train.pipeline.collate_fn:
        specs = _collated_specs(specs, train)
    target, count = samples.target, len(samples.splits.positions["train"])
    if target is None:
        return DataSpec(specs, task=None, classes=(), outputs=0, samples=count)
    forecast = samples.splits.forecast
    spec = DataSpec(
        specs,
        task=samples.task,
        classes=tuple(target.classes),
        outputs=target.outputs * (len(forecast.rows_ahead) if forecast else 1),
        samples=count,
        columns=tuple(target.columns),
        counts=tuple(target.class_counts(samples.splits.stored_targets("train"))),
        outputs_per=target.outputs_per,
        forecast=forecast,
    )
    return target.complete_spec(spec)


def _collated_specs(specs: tuple[InputSpec, ...], train: Loader) -> tuple[InputSpec, ...]:
    """What a model is given after the collate_fn, going by the first batch."""
    tensors = tensors_in([batch.inputs for batch in islice(train.batches(), 1)])
    forms = [
        (tuple(tensor.shape[1:]), str(tensor.dtype).removeprefix("torch.")) for tensor in tensors
    ]
    if forms == [(spec.shape, spec.dtype) for spec in specs]:
        return specs
    return tuple(
        InputSpec(f"input{index}", "array", shape, dtype=dtype)
        for index, (shape, dtype) in enumerate(forms)
    )


def check_new_inputs(inputs: Sequence[ModelInput], trained: DataSpec, *, is_collated: bool) -> None:
    for index, model_input in enumerate(inputs):
        model_input.check_new_data(None if is_collated else trained.inputs[index])
