"""`model.freeze`: the head trains alone, if possible on features that are computed once."""

import math
from collections.abc import Callable
from enum import Enum, auto
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from feedline.config.schema import Config
from feedline.data.loading.batches import Assembled
from feedline.data.loading.data import Data
from feedline.data.loading.loader import Batch, Loader
from feedline.nn.forward import Forward, batch_norms, scores_in
from feedline.nn.heads import ModelParts
from feedline.nn.micro_batches import MicroBatches
from feedline.runtime.distributed.ranks import Ranks
from feedline.runtime.terminal import Progress
from feedline.runtime.transfer import map_tensors
from feedline.tasks.base import Task


class Stage(Enum):
    #: All layers train.
    UNFROZEN = auto()
    #: The encoder runs without gradients, and the head trains.
    FROZEN = auto()
    #: Only the encoder runs, to give the features.
    ENCODER = auto()
    #: Only the head runs, on those features.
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
        features = self._features(inputs, named_inputs)
        return features if self.stage is Stage.ENCODER else self.parts.head(features)

    @torch.no_grad()
    def _features(self, inputs: tuple, named_inputs: dict[str, Any]) -> Tensor:
        was_training = self.model.training
        self.model.eval()
        features = self.parts.encode(*inputs, **named_inputs)
        # Autocast may have kept a cast of the head's weights, which leads to no gradient.
        torch.clear_autocast_cache()
        self.model.train(was_training)
        return features


def is_frozen_at_first(config: Config) -> bool:
    return config.model.freeze or config.model.unfreeze_after is not None


class Freezing:
    """Gives each epoch its loaders, and sets the model's stage to match."""

    def __init__(
        self, staged: StagedModel, forward: Forward, data: Data, config: Config, ranks: Ranks
    ) -> None:
        """`forward` calls `staged`."""
        self._staged, self._forward, self._data, self._ranks = staged, forward, data, ranks
        self._frozen_epochs = config.model.unfreeze_after or math.inf
        mixes_samples = config.augment.mixup or config.augment.cutmix or config.loader.collate_fn
        is_uniform = data.target is not None and data.target.is_uniform()
        self._keeps_features = is_uniform and not (mixes_samples or data.varies_by_epoch)
        self._feature_loaders: tuple[Loader, Loader] | None = None

    @torch.no_grad()
    def check(self, batch: Batch, task: Task) -> None:
        """The head, given the encoder's features, must give what the whole model gives."""
        self._forward.model.eval()
        inputs = map_tensors(lambda tensor: tensor[:2], batch.inputs)
        whole = task.outputs_in(self._forward(inputs))
        self._staged.stage = Stage.FROZEN
        in_two_parts = self._forward(inputs)
        self._staged.stage = Stage.UNFROZEN
        try:
            torch.testing.assert_close(whole, task.outputs_in(in_two_parts), atol=1e-3, rtol=1e-5)
        except (AssertionError, TypeError):
            raise self._staged.parts.cannot_freeze() from None

    def describe(self) -> str:
        until = (
            "" if self._frozen_epochs == math.inf else f" until epoch {self._frozen_epochs} ends"
        )
        when = "once" if self._keeps_features else "for each batch, since the samples vary"
        return f"the last layer trains alone{until}; its inputs are computed {when}"

    def enter(self, epoch: int, between_batches: Callable[[], object]) -> tuple[Loader, Loader]:
        """The training and the validation loader."""
        is_frozen = epoch < self._frozen_epochs
        if not (is_frozen and self._keeps_features):
            self._staged.stage = Stage.FROZEN if is_frozen else Stage.UNFROZEN
            return self._data.train, self._data.val
        if self._feature_loaders is None:
            features = self._all_features(between_batches)
            self._feature_loaders = self._data.on_features(features, self._forward.device)
        self._staged.stage = Stage.HEAD
        return self._feature_loaders

    @torch.no_grad()
    def _all_features(self, between_batches: Callable[[], object]) -> Assembled:
        """Of the training and the validation samples. Each rank computes its share."""
        self._staged.stage = Stage.ENCODER
        self._forward.model.eval()
        loaders = self._data.unaugmented("train"), self._data.val
        micro_batches = MicroBatches(self._data.config.trainer.micro_batch_size)

        def features_of(part: Batch) -> Tensor:
            return scores_in(self._forward(part.inputs))

        share = []
        with Progress("Computing features", sum(loader.samples for loader in loaders)) as bar:
            for loader in loaders:
                for batch in loader.batches():
                    features = torch.cat(micro_batches.map(features_of, batch))
                    if batch.share:
                        about_targets = batch.targets, batch.sizes, batch.exact_targets
                        tensors = batch.ids, features, *about_targets
                        share.append(map_tensors(lambda tensor: tensor.cpu().numpy(), tensors))
                    bar.advance(batch.size)
                    between_batches()
        batches = [batch for of_rank in self._ranks.gather(share) for batch in of_rank]
        ids, all_features, targets, sizes, exact = zip(*batches, strict=True)
        return Assembled(
            ids=np.concatenate(ids),
            inputs=[np.concatenate(all_features)],
            targets=np.concatenate(targets),
            sizes=None if sizes[0] is None else np.concatenate(sizes),
            exact_targets=None if exact[0] is None else np.concatenate(exact),
        )
