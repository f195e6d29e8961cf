"""New samples for a trained run: read like training data, and prepared as its validation was."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feedline.config.schema import Config
from feedline.data.columns.rows import Rows
from feedline.data.fields.base import Input
from feedline.data.fields.table.codec import TableInput
from feedline.data.loading.context import Setting
from feedline.data.loading.loader import Loader
from feedline.data.loading.setup import make_batching
from feedline.data.prepare import block_size, make_inputs, open_supply
from feedline.data.reading.access import Supply
from feedline.data.reading.combined import Joined
from feedline.data.reading.probe import Probe
from feedline.data.reading.scan import check_damage
from feedline.data.reading.scan_result import present
from feedline.data.sampling.views import window_starts
from feedline.data.source import Field, Opened
from feedline.data.spec import DataSpec
from feedline.data.targets.base import Target, infer_target
from feedline.errors import FeedlineError, listing

log = logging.getLogger(__name__)


@dataclass
class NewData:
    supply: Supply
    inputs: list[Input]
    config: Config
    setting: Setting

    def unlabelled(self) -> list[Loader]:
        """A loader for each part, over every sample that can be read."""
        config = replace(self.config, dataset=replace(self.config.dataset, horizon=0))
        everything = np.ones(self.supply.survey.count, bool)
        bounds = self.supply.survey.bounds(self.supply.source)
        return [self._loader(span, everything, None, config) for span in bounds.values()]

    def labelled(self, trained: DataSpec) -> tuple[Loader, str]:
        """A loader over the samples with a target, and the part that they are from."""
        source, survey = self.supply.source, self.supply.survey
        part, span = list(survey.bounds(source).items())[-1]
        has_target = present(survey.targets)
        stored = survey.targets[span.start : span.stop][has_target[span.start : span.stop]]
        if not source.layout.target or not len(stored):
            raise FeedlineError(
                "The input has no labels to score against. To label it: feedline predict"
            )
        field = source.layout.target
        # A run that knows its classes by number has no use for this format's names.
        if trained.task == "classification" and not set(field.names) & set(trained.classes):
            field = replace(field, names=())
        labels = list(survey.codebook.labels)
        target = infer_target(field, stored, labels, self.config.dataset, str(trained.task))
        return self._loader(span, has_target, target.in_terms_of(trained), self.config), part

    def _loader(
        self, span: range, wanted: np.ndarray, target: Target | None, config: Config
    ) -> Loader:
        intact = ~np.isin(np.arange(len(wanted)), list(self.supply.survey.damaged))
        positions = np.arange(span.start, span.stop)
        if config.dataset.window:
            positions = window_starts(positions, intact, wanted, config.dataset, "input")
        else:
            positions = positions[(intact & wanted)[span.start : span.stop]]
        batching = make_batching(self.supply, self.inputs, target, config, self.setting)
        return Loader(self.supply.feed(positions, None), batching)


def prepare_new(opened: Opened, config: Config, setting: Setting, saved: dict[str, Any]) -> NewData:
    """`saved` is the run's `Data.state_dict()`."""
    window = config.dataset.window
    source = Joined(
        opened.parts,
        collated=config.loader.collate_fn is not None,
        past_targets=bool(window and config.dataset.horizon),
        inputs=[Field(name, kind) for name, kind in saved["fields"]],
    )
    probe = Probe(source, config)
    examples = probe.rows() if source.layout.own_columns else Rows(np.arange(0), {})
    states = dict(zip(source.layout.own_columns, saved["inputs"], strict=False))
    images = {
        column: probe.image_settings(examples, column, {}, states[column])
        for column in source.layout.images
    }
    supply = open_supply(source, opened, config, images, examples, setting)
    survey = supply.scan(opened.code, block_size(images), None, is_audit=False)
    if not survey.count:
        raise FeedlineError("The input has no samples.")
    check_damage(survey, config.dataset)
    supply.follow(
        supply.natural_plan(), lambda: np.setdiff1d(range(survey.count), list(survey.damaged))
    )
    inputs = make_inputs(supply, images, examples)
    for one, state, spec in zip(inputs, saved["inputs"], saved["spec"]["inputs"], strict=False):
        one.load_state_dict(state)
        if isinstance(one, TableInput) and (unknown := one.unknown_columns()):
            log.warning(f"Training saw none of the values in {listing(unknown)}.")
        if (
            one.spec.kind == "array"
            and not config.loader.collate_fn
            and one.spec.shape != tuple(spec["shape"])
        ):
            raise FeedlineError(
                f"The run was trained on the shape {listing(spec['shape'])}, "
                f"but {one.spec.name} has {listing(one.spec.shape)}."
            )
    loader = replace(config.loader, num_workers=supply.workers)
    return NewData(supply, inputs, replace(config, loader=loader), setting)
