"""`model.freeze`: the head trains alone, if possible on features that are computed once."""

import math
from collections.abc import Callable
from enum import Enum, auto
from typing import Any

import torch
from torch import Tensor, nn

from feedline.config.schema import Config
from feedline.data.loading.data import Data
from feedline.data.loading.loader import Batch, Loader
from feedline.nn.forward import Forward, batch_norms
from feedline.nn.heads import ComposedModel, ModelParts
from feedline.runtime.distributed.ranks import Ranks
from feedline.runtime.transfer import map_tensors
from feedline.tasks.base import Task
from feedline.training.features import FeaturePass, Features


class Stage(Enum):
    #: All layers train.
    UNFROZEN = auto()
    #: The encoder runs without gradients, and the head trains.
    FROZEN = auto()
    #: Only the head runs, on features that were computed before.
    HEAD = auto()


class StagedModel(nn.Module):
    """Stands in for the model. Its mode, training or not, is the model's."""

    def __init__(self, parts: ModelParts) -> None:
        super().__init__()
        self.model, self.parts = parts.model, parts
        self._norms = batch_norms(parts.model)
        self.stage = Stage.UNFROZEN

    def forward(self, *inputs: Any, **named_inputs: Any) -> Any:
        if self.stage is Stage.UNFROZEN:
            # The head has learnt on these statistics, and a few small batches would spoil them.
            for norm in self._norms:
                norm.eval()
            return self.model(*inputs, **named_inputs)
        if self.stage is Stage.HEAD:
            return self.parts.head(*inputs)
        direct = [inputs[place] for place in self.parts.direct_inputs]
        return self.parts.head(self._features(inputs, named_inputs), *direct)

    @torch.no_grad()
    def _features(self, inputs: tuple, named_inputs: dict[str, Any]) -> Tensor:
        was_training = self.model.training
        self.model.eval()
        features = self.parts.encode(*inputs, **named_inputs)
        # Autocast may have kept a cast of the head's weights, which leads to no gradient.
        torch.clear_autocast_cache()
        self.model.train(was_training)
        return features


class Freezing:
    """Gives each epoch its loaders, and sets the model's stage to match."""

    def __init__(
        self, staged: StagedModel, forward: Forward, data: Data, config: Config, ranks: Ranks
    ) -> None:
        """`forward` calls `staged`."""
        self._staged, self._forward, self._data = staged, forward, data
        self._pass = FeaturePass(staged.parts, forward, data, config.model, ranks)
        self._frozen_epochs = config.model.unfreeze_after or math.inf
        mixes_samples = config.augment.mixup or config.augment.cutmix or config.loader.collate_fn
        target = data.target
        # Beside a direct input, the targets come from the loader, and so may differ in size.
        is_uniform = target is not None and (
            target.is_uniform() or staged.parts.encodes_direct_inputs
        )
        if target and target.is_spatial and data.varies_in_shape:
            is_uniform = False
        if forward.graph_caller:
            is_uniform = False  # Its features may be those of nodes, and not of samples.
        self._keeps_features = is_uniform and not (mixes_samples or data.varies_by_epoch)
        self._are_too_large = False
        self._feature_loaders: tuple[Loader, Loader] | None = None

    @torch.no_grad()
    def check(self, batch: Batch, task: Task) -> None:
        """The head, given the encoder's features, must give what the whole model gives."""
        self._forward.model.eval()
        inputs = batch.inputs
        if not self._forward.graph_caller:  # The rows of a graph's tensors are no samples.
            inputs = map_tensors(lambda tensor: tensor[:2], inputs)
        whole = task.outputs_in(self._forward(inputs))
        self._staged.stage = Stage.FROZEN
        in_two_parts = self._forward(inputs)
        self._staged.stage = Stage.UNFROZEN
        most_bytes = self._staged.parts.most_kept_bytes
        if self._keeps_features and most_bytes < math.inf:
            self._are_too_large = self._pass.bytes_for(batch) > most_bytes
            self._keeps_features = not self._are_too_large
        try:
            torch.testing.assert_close(whole, task.outputs_in(in_two_parts), atol=1e-3, rtol=1e-5)
        except (AssertionError, TypeError):
            raise self._staged.parts.cannot_freeze() from None

    def describe(self) -> str:
        until = (
            "" if self._frozen_epochs == math.inf else f" until epoch {self._frozen_epochs} ends"
        )
        reason = (
            "since they are too large to keep" if self._are_too_large else "since the samples vary"
        )
        when = "once" if self._keeps_features else f"for each batch, {reason}"
        is_more = isinstance(self._staged.model, ComposedModel) or self._staged.parts.direct_inputs
        head = "the head" if is_more else "the last layer"
        return f"{head} trains alone{until}; its inputs are computed {when}"

    def enter(self, epoch: int, between_batches: Callable[[], object]) -> tuple[Loader, Loader]:
        """The training and the validation loader."""
        is_frozen = epoch < self._frozen_epochs
        if not (is_frozen and self._keeps_features):
            self._staged.stage = Stage.FROZEN if is_frozen else Stage.UNFROZEN
            return self._data.train, self._data.val
        self._staged.stage = Stage.HEAD
        return self._loaders_on_features(between_batches)

    def for_scoring(self, loader: Loader) -> Loader | None:
        """The validation or the test loader on features, if the encoder has never trained.

        The staged model then takes its batches.
        """
        if not (self._keeps_features and self._frozen_epochs == math.inf):
            return None
        self._staged.stage = Stage.HEAD
        if loader is self._data.val:
            return self._loaders_on_features()[1]
        assert loader is self._data.test
        features = self._pass.of_test_part()
        return self._on_features([loader], features)[0]

    def _loaders_on_features(
        self, between_batches: Callable[[], object] = lambda: None
    ) -> tuple[Loader, Loader]:
        if self._feature_loaders is None:
            data, features = self._data, self._pass.of_training_part(between_batches)
            train, val = self._on_features([data.train, data.val], features)
            self._feature_loaders = train, val
        return self._feature_loaders

    def _on_features(self, loaders: list[Loader], features: Features) -> list[Loader]:
        direct = self._staged.parts.direct_inputs
        return self._data.on_features(loaders, features.positions, features.values, direct)
