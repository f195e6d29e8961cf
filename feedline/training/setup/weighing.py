"""Before a fused model's first step, some training samples decide how much each input may say."""

import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from feedline.data.loading.data import Data
from feedline.data.loading.loader import Batch, Loader
from feedline.errors import listing, printable
from feedline.nn.fusion.model import Fusion
from feedline.nn.fusion.term_features import Part, Values
from feedline.nn.fusion.weighing import weigh_parts
from feedline.nn.micro_batches import MicroBatches
from feedline.runtime.distributed.ranks import Ranks
from feedline.runtime.randomness import key, shuffled_order, uniform
from feedline.runtime.terminal import Progress
from feedline.tasks.base import Task
from feedline.training.freezing import Freezing

log = logging.getLogger(__name__)
#: The work grows with the cube of this.
_MOST_SAMPLES = 1500
_MOST_POSITIONS_DRAWN_FROM = 2**20
_BATCH_SIZE = 64


@dataclass(frozen=True)
class Weighing:
    model: Fusion
    task: Task
    data: Data
    freezing: Freezing | None
    ranks: Ranks

    def apply(self, between_batches: Callable[[], object]) -> None:
        """All ranks call it together. It does nothing to a model that has been weighed."""
        head = self.model.head
        if head.is_weighed:
            return
        loader = self.freezing.enter(0, between_batches)[1] if self.freezing else self.data.val
        state = self.ranks.from_main(lambda: self._weighed_state(loader))
        head.load_state_dict(state)

    def _weighed_state(self, loader: Loader) -> dict[str, Tensor]:
        head = self.model.eval().head
        if self.task.right_outputs(next(self._batches(loader))) is not None:
            coverage = min(_MOST_SAMPLES / self.data.spec.samples, 1)
            parts = weigh_parts(head, self._values_and_outputs(loader), coverage)
            if len(parts) > 1:
                log.info(printable(_describe(parts)))
        return {name: tensor.cpu() for name, tensor in head.state_dict().items()}

    def _positions(self) -> np.ndarray:
        positions = self.data.splits.positions["train"]
        positions = positions[:: len(positions) // _MOST_POSITIONS_DRAWN_FROM + 1]
        if (weights := self.data.splits.weights) is not None:
            # A sample that weighs less than the mean is drawn that much less often.
            (chances,) = uniform(key("weigh by weight"), positions, 1)
            positions = positions[chances * weights[positions].mean() < weights[positions]]
        return np.sort(positions[shuffled_order(key("weigh"), positions)[:_MOST_SAMPLES]])

    def _batches(self, loader: Loader) -> Iterator[Batch]:
        """They depend on neither the ranks nor `loader.batch_size`."""
        pipeline = replace(loader.pipeline, rank=0, ranks=1)
        pipeline = replace(pipeline, batch_size=_BATCH_SIZE, batches_at_once=1)
        return Loader(self.data.access.sampler(self._positions()), pipeline).batches()

    def _values_and_outputs(self, loader: Loader) -> Iterator[tuple[Values, Tensor]]:
        @torch.no_grad()
        def of_part(part: Batch) -> tuple[Values, Tensor]:
            inputs = part.inputs if isinstance(part.inputs, tuple) else (part.inputs,)
            if loader is self.data.val:
                inputs = self.model.inputs_of_head(*inputs)
            right_outputs = self.task.right_outputs(part)
            assert right_outputs is not None
            return self.model.head.by_name(*inputs), right_outputs

        micro_batches = MicroBatches(self.task.config.micro_batch_size)
        with Progress("Weighing the inputs", len(self._positions())) as bar:
            for batch in self._batches(loader):
                yield from micro_batches.map(of_part, batch)
                bar.advance(batch.size)


def _describe(is_kept: Mapping[Part, bool]) -> str:
    kept: dict[str, list[str]] = {}
    for part in filter(is_kept.__getitem__, is_kept):
        what = part.what if part.role == "single" else part.role
        if what not in kept.setdefault(" and ".join(part.fields), []):
            kept[" and ".join(part.fields)].append(what)
    facts = [f"{name} ({', '.join(parts)})" for name, parts in kept.items()]
    line = f"Kept, by what they explain in training: {'; '.join(facts) or 'nothing'}."
    used = {field for part in is_kept if is_kept[part] for field in part.fields}
    unused = dict.fromkeys(field for part in is_kept for field in part.fields if field not in used)
    return f"{line} Left out: {listing(list(unused))}." if unused else line
