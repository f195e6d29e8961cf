"""`model.freeze`: the last layer trains alone, on features that are computed once."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from feedline.config.schema import Config
from feedline.data.loading.collate import map_tensors
from feedline.data.loading.data import Data
from feedline.data.loading.loader import Batch, Loader
from feedline.errors import FeedlineError
from feedline.nn.forward import Forward
from feedline.runtime.ranks import Ranks
from feedline.runtime.terminal import Progress


class Frozen(nn.Module):
    """Stands in for the model. Its mode, training or not, is the model's."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model, self._head = model, [head_of(model)]
        #: `all` layers train; `frozen` ones; the `backbone` alone runs; or the `head`, on features.
        self.stage = "all"
        self._norms = [one for one in model.modules() if isinstance(one, _BatchNorm)]

    def forward(self, *inputs: Tensor, **named: Tensor) -> Any:
        if self.stage == "all":
            # The head has learnt on these statistics, and a few small batches would spoil them.
            for norm in self._norms:
                norm.eval()
            return self.model(*inputs, **named)
        (head,) = self._head
        if self.stage == "head":
            return head(*inputs)
        features = self._features(head, inputs, named)
        return features if self.stage == "backbone" else head(features)

    @torch.no_grad()
    def _features(self, head: nn.Module, inputs: tuple, named: dict) -> Tensor:
        taken, was_training = [], self.model.training
        with head.register_forward_pre_hook(lambda _, given: taken.append(given[0])):
            self.model.eval()(*inputs, **named)
        torch.clear_autocast_cache()  # Its cast of the head's weights leads to no gradient.
        self.model.train(was_training)
        return taken[-1]


class Stages:
    """Gives each epoch its loaders, and sets the model to match. Unfrozen, they are the data's."""

    def __init__(self, data: Data, forward: Forward, config: Config, ranks: Ranks) -> None:
        self._data, self._forward, self._ranks = data, forward, ranks
        self._frozen_epochs = config.model.unfreeze_after or (np.inf if config.model.freeze else 0)
        self._frozen = Frozen(forward.model)
        self._of_features: tuple[Loader, Loader] | None = None
        augment = config.augment
        mixes = augment.mixup or augment.cutmix or config.loader.collate_fn
        self.keeps_features = self.freezes and not (mixes or data.varies_by_epoch)
        if self.freezes:
            forward.module = self._frozen

    @property
    def freezes(self) -> bool:
        return self._frozen_epochs > 0

    @torch.no_grad()
    def check(self, batch: Batch) -> None:
        self._forward.model.eval()
        inputs = map_tensors(lambda tensor: tensor[:2], batch.inputs)
        whole = self._forward(inputs)
        self._frozen.stage = "frozen"
        through_head = self._forward(inputs)
        self._frozen.stage = "all"
        if whole.shape != through_head.shape or not torch.allclose(whole, through_head, atol=1e-3):
            raise FeedlineError("model.freeze needs a model that ends in a linear layer.")

    def describe(self) -> str | None:
        if not self.freezes:
            return None
        until = "" if self._frozen_epochs == np.inf else f" until epoch {self._frozen_epochs} ends"
        how = "once" if self.keeps_features else "for each batch, since the samples vary"
        return f"the last layer trains alone{until}; its inputs are computed {how}"

    def enter(self, epoch: float, between_batches: Callable[[], object]) -> tuple[Loader, Loader]:
        """The training and the validation loader."""
        if epoch >= self._frozen_epochs or not self.keeps_features:
            self._frozen.stage = "all" if epoch >= self._frozen_epochs else "frozen"
            return self._data.train, self._data.val
        self._of_features = self._of_features or self._computed(between_batches)
        self._frozen.stage = "head"
        return self._of_features

    @torch.no_grad()
    def _computed(self, between_batches: Callable[[], object]) -> tuple[Loader, Loader]:
        self._frozen.stage = "backbone"
        self._forward.model.eval()
        loaders = self._data.in_source_order("train"), self._data.val
        found = []
        with Progress("Computing features", sum(one.samples for one in loaders)) as progress:
            for batch in (batch for loader in loaders for batch in loader.batches()):
                values = batch.ids, self._forward(batch.inputs), batch.targets, batch.sizes
                if batch.share:
                    found.append([one if one is None else one.cpu().numpy() for one in values])
                progress.advance(batch.size)
                between_batches()
        pieces = [piece for of_rank in self._ranks.gather(found) for piece in of_rank]
        columns = zip(*pieces, strict=True)
        joined = [None if some[0] is None else np.concatenate(some) for some in columns]
        return self._data.with_features(joined, self._forward.device)


def head_of(model: nn.Module) -> nn.Module:
    """The last layer that has weights."""
    return [one for one in model.modules() if next(one.parameters(False), None) is not None][-1]
