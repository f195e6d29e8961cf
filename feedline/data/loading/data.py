"""The prepared data of one run."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from feedline.addresses import shown
from feedline.config.schema import Config, to_plain
from feedline.data.columns.positions import pieces
from feedline.data.fields.base import ModelInput
from feedline.data.loading.context import SavedData
from feedline.data.loading.fingerprint import Fingerprint
from feedline.data.loading.loader import Batch, Loader
from feedline.data.loading.resident import FeaturesBeside, with_features
from feedline.data.reading.access import SampleAccess
from feedline.data.reading.combined import CombinedSource
from feedline.data.reading.scan import may_be_cached, store_key
from feedline.data.sampling.splits import Splits
from feedline.data.spec import DataSpec, TargetScale
from feedline.data.store.key import StoreKey
from feedline.data.targets.base import TargetCodec

_SAMPLES_TO_LOOK_AT = 512
_TARGETS_AT_ONCE = 64


@dataclass(eq=False)
class Data:
    """What `feedline.load` gives. A split that the data does not have is an empty loader."""

    train: Loader
    val: Loader
    test: Loader
    spec: DataSpec
    #: With every `auto` about the data settled.
    config: Config
    inputs: Sequence[ModelInput]
    target: TargetCodec | None
    target_scale: TargetScale
    splits: Splits
    access: SampleAccess
    fingerprint: Fingerprint
    #: It lets go of the stores that this data uses.
    cleanup: ExitStack

    @property
    def source(self) -> CombinedSource:
        return self.access.scan.source

    @property
    def classes(self) -> list[str]:
        return list(self.spec.classes)

    @property
    def skipped(self) -> dict[int, str]:
        """Why each damaged sample was left out, by its position."""
        return self.splits.index.damaged

    @property
    def samples(self) -> dict[str, int]:
        counts = {split: len(positions) for split, positions in self.splits.positions.items()}
        return counts | {"skipped": len(self.skipped) + self.splits.without_target}

    @property
    def notes(self) -> list[str]:
        """What was inferred or left out."""
        return list(map(shown, [*self.source.facts.notes, *self.splits.notes]))

    @property
    def varies_by_epoch(self) -> bool:
        """Whether a training sample may look different the next time."""
        return self.source.runs_user_code or any(
            model_input.varies_by_epoch for model_input in self.inputs
        )

    @property
    def varies_in_shape(self) -> bool:
        return not all(model_input.is_uniform for model_input in self.inputs)

    @property
    def only_input(self) -> ModelInput | None:
        """The model's input, if it has just one and no collate_fn has made another of it."""
        if len(self.inputs) == 1 and self.spec.inputs == (self.inputs[0].spec,):
            return self.inputs[0]
        return None

    @property
    def is_one_image(self) -> bool:
        return self.only_input is not None and self.only_input.has_pixels

    def class_counts(self, split: str) -> list[int]:
        return self.target.class_counts(self.splits.stored_targets(split)) if self.target else []

    def training_targets(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Those of the training samples in pieces, as they are stored, and their weights."""
        positions, weights = self.splits.positions["train"], self.splits.weights
        stored = self.splits.stored_targets("train")
        for piece, targets in zip(pieces(len(positions)), stored, strict=True):
            yield targets, np.ones(len(targets)) if weights is None else weights[positions[piece]]

    def keys(self, positions: np.ndarray) -> list[list[Any]]:
        """What each row of these samples' predictions is about: its file, its key or its place."""
        if self.source.train.has_file_names:
            return [[self.source.locate(position)] for position in positions.tolist()]
        if self.source.train.has_keys and not self.splits.view.spans_rows:
            return [[key] for key in self.access.scan.keys.at(positions)]
        # With several parts, the positions are no one source's own.
        if len(self.source.parts) == 1 and (ids := self.source.train.ids_in_files(positions)):
            return [[own] for own in ids]
        return self.splits.view.keys(positions)

    @property
    def can_draw(self) -> bool:
        return any(type(model_input).draw is not ModelInput.draw for model_input in self.inputs)

    def draw(self, inputs: Any) -> list[np.ndarray]:
        """A picture of each sample in a batch, of the first input that can be drawn."""
        return next(iter(self.draw_each(inputs).values()), [])

    def draw_each(self, inputs: Any) -> dict[int, list[np.ndarray]]:
        """By its place, each input of a batch that can be drawn."""
        has_several = len(self.spec.inputs) > 1 and isinstance(inputs, tuple)
        # A collate_fn or stored features may leave the batch with more inputs, or fewer.
        pairs = zip(self.inputs, inputs if has_several else [inputs], strict=False)
        drawn = (model_input.draw(values) for model_input, values in pairs)
        return {place: images for place, images in enumerate(drawn) if images}

    def look_at(self, positions: np.ndarray) -> Iterator[Batch]:
        """Some samples, in source order, as validation sees them. No other rank takes part."""
        pipeline = replace(self.val.pipeline, rank=0, ranks=1)
        return Loader(self.access.sampler(positions), pipeline).batches()

    def look_at_training(self) -> Iterator[Batch]:
        """A few hundred of the training samples, spread evenly over them."""
        positions = self.splits.positions["train"]
        return self.look_at(np.sort(positions[:: len(positions) // _SAMPLES_TO_LOOK_AT + 1]))

    def unaugmented(self, split: str) -> Loader:
        """Each of a split's samples once, as validation would see it."""
        return Loader(self.access.sampler(self.splits.positions[split]), self.val.pipeline)

    def inputs_at(self, positions: np.ndarray, batch_size: int) -> Iterator[Batch]:
        """As `look_at`, in batches of this size, and also for samples without a target."""
        pipeline = self.val.pipeline
        pipeline = replace(pipeline, rank=0, ranks=1, batch_size=batch_size, batches_at_once=1)
        # A collate_fn is written for whole samples.
        pipeline = replace(pipeline, with_targets=pipeline.collate_fn is not None)
        return Loader(self.access.sampler(positions), pipeline).batches()

    def inputs_key(self, without: Collection[int] = ()) -> StoreKey | None:
        """All that the model's input at a position depends on, but for a transform's code.

        None where that cannot be told, or nothing may be cached. The split counts only through
        what was fitted on it. `without` has the places of inputs that are not to count.
        """
        config, dataset = self.config, self.source.opened.config
        has_own_code = dataset.options.get("factory") or config.loader.collate_fn
        if has_own_code or self.splits.view.spans_rows or not may_be_cached(self.source, config):
            return None
        # A resumed run and a refit name the task that their first start left to `auto`.
        decoded = store_key(self.access.scan.reader, replace(dataset, task="auto"))
        fitted = [
            [model_input.column, model_input.meaning()]
            for place, model_input in enumerate(self.inputs)
            if place not in without
        ]
        settings = [decoded.settings, fitted, to_plain(config.dataset.transform)]
        return StoreKey(settings, decoded.version)

    def on_features(
        self,
        loaders: Sequence[Loader],
        positions: np.ndarray,
        features: np.ndarray,
        kept: Sequence[int] = (),
    ) -> list[Loader]:
        """These loaders, with the row of `features` for each position in place of its inputs.

        The inputs at the places `kept` follow the features.
        """
        pipeline = self.val.pipeline
        if kept:
            beside = FeaturesBeside(pipeline.assembler, positions, features, kept)
            finisher = replace(pipeline.finisher, inputs=beside.inputs)
            return [
                loader.with_pipeline(workers=beside.workers(), finisher=finisher)
                for loader in loaders
            ]
        targets = self.access.map(pipeline.assembler.targets_alone, positions, _TARGETS_AT_ONCE)
        resident = with_features(targets, features, pipeline.finisher.transfer.device)
        finisher = replace(pipeline.finisher, inputs=resident.inputs)
        return [
            loader.with_pipeline(workers=resident.workers(), finisher=finisher)
            for loader in loaders
        ]

    def saved(self) -> SavedData:
        return SavedData(
            spec=self.spec,
            target_name=self.target.name if self.target else None,
            target_scale=self.target_scale,
            fields=self.source.layout.source_inputs,
            input_states=[model_input.state for model_input in self.inputs],
            inferred=self.source.facts.inferred,
            plan=self.access.plan,
            fingerprint=self.fingerprint,
        )

    def close(self) -> None:
        """End the workers and let go of the store. That also happens when the data is collected."""
        self.train.pipeline.workers.close()
        self.cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
