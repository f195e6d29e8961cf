"""The pass of a frozen encoder over the data. A store keeps it for all that need the same pass."""

import hashlib
import logging
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from feedline.cache import CacheEntry, StoreIsBusy, entry_if_writable
from feedline.config.schema import ModelConfig, to_plain
from feedline.data.columns.positions import pieces
from feedline.data.loading.data import Data
from feedline.data.loading.loader import Batch
from feedline.data.sampling.order import ceil_div
from feedline.data.store.features import FeatureTable, StoredFeatures, finished_features
from feedline.data.store.key import StoreKey
from feedline.errors import counted
from feedline.nn.forward import Forward, scores_in
from feedline.nn.heads import Encoder, ModelParts
from feedline.nn.micro_batches import MicroBatches
from feedline.nn.model_file import ModelFile
from feedline.nn.pretrained.encoder_digest import (
    arithmetic_of,
    code_digests,
    modules_of_layers,
    weights_digest,
)
from feedline.plugins.references import is_placeholder
from feedline.runs.code_record import users_files
from feedline.runtime.distributed.ranks import Ranks
from feedline.runtime.terminal import Progress
from feedline.runtime.transfer import map_tensors

log = logging.getLogger(__name__)
_VALUES_IN_A_BATCH, _LARGEST_BATCH = 2**23, 64
#: An encoder sorts a batch of texts by length, and a larger one then has less padding.
_LARGEST_PADDED_BATCH = 256
#: How far two passes may differ. A GPU picks its kernels anew in each process, and has TF32.
_CPU_TOLERANCE, _GPU_TOLERANCE = 1e-5, 2e-3
_SAMPLES_SENT_AT_ONCE = 1024


@dataclass(frozen=True)
class Features:
    """What the model's head takes, for some samples."""

    #: In ascending order.
    positions: np.ndarray
    #: A row for each position. They are mapped from the store, if there is one.
    values: np.ndarray


class FeaturePass:
    """Its batches depend on no split, rank or `loader.batch_size`, and so neither do its digits."""

    def __init__(
        self, parts: ModelParts, forward: Forward, data: Data, model: ModelConfig, ranks: Ranks
    ) -> None:
        """`model` has every `auto` settled."""
        self._parts, self._data, self._model_config, self._ranks = parts, data, model, ranks
        self._forward = replace(forward, substitute=Encoder(parts), training_wrapper=None)
        self._batch_size = _batch_size(data, parts.unencoded_inputs)
        self._micro_batches = MicroBatches(None)

    def of_training_part(self, between_batches: Callable[[], object] = lambda: None) -> Features:
        """Training and validation together, which are the same samples in each fold and a refit."""
        positions = self._data.splits.positions
        return self.of(
            np.union1d(positions["train"], positions["val"]), "training", between_batches
        )

    def bytes_for(self, batch: Batch) -> int:
        """What the features of all samples take, going by the first of this batch."""
        first = replace(batch, inputs=map_tensors(lambda tensor: tensor[:1], batch.inputs), share=1)
        return self._features_of(first).nbytes * sum(map(len, self._data.splits.positions.values()))

    def of_test_part(self) -> Features:
        return self.of(np.sort(self._data.splits.positions["test"]), "test")

    def of(
        self, positions: np.ndarray, part: str, between_batches: Callable[[], object] = lambda: None
    ) -> Features:
        """All ranks call it together. `part` says which of the data's samples these are."""
        if not len(positions):
            return Features(positions, np.empty(0, np.float32))
        self._forward.model.eval()
        name = self._ranks.from_main(lambda: self._store_name(positions, part))
        entry = entry_if_writable(name, self._data.config.loader.cache_limit) if name else None
        if entry:
            self._data.cleanup.callback(entry.release)
        with ExitStack() as lock:
            table = FeatureTable(len(positions))
            # Only rank 0 takes a lock, or two runs on two machines could wait for each other.
            while not self._ranks.from_main(lambda: entry is None or _locks(entry, lock)):
                between_batches()
            if entry and self._ranks.is_main:
                table = self._stored_table(entry, positions, part)
            done = self._ranks.from_main(lambda: table.count)
            if done == len(positions):
                log.info(f"Found the features of {counted(done, 'sample')} in the store.")
            for features in self._computed(positions, done, between_batches):
                if self._ranks.is_main:
                    table.append(features)
            return Features(positions, self._on_every_rank(table, entry))

    def _stored_table(self, entry: CacheEntry, positions: np.ndarray, part: str) -> FeatureTable:
        first_and_last = np.unique(positions[[0, -1]])
        batches = self._data.inputs_at(first_and_last, self._batch_size)
        probe = np.concatenate(list(map(self._features_of, batches)))
        config = self._model_config
        backbone = None if config.backbone == "auto" else config.backbone
        model = config.options.get("name") or backbone or config.family
        title = f"features from {model}, {part} part: {self._data.source.opened.config.path}"
        tolerance = _CPU_TOLERANCE if self._forward.device.type == "cpu" else _GPU_TOLERANCE
        return StoredFeatures(len(positions), entry, title, probe, tolerance)

    def _computed(
        self, positions: np.ndarray, done: int, between_batches: Callable[[], object]
    ) -> Iterator[np.ndarray]:
        """Each batch after the first `done` samples, on every rank. The ranks take turns."""
        ranks, to_do = self._ranks, positions[done:]
        is_own = np.arange(len(to_do)) // self._batch_size % ranks.count == ranks.rank
        own = map(self._features_of, self._data.inputs_at(to_do[is_own], self._batch_size))
        with Progress("Computing features", len(positions), done) as bar:
            for _ in range(ceil_div(len(to_do), self._batch_size * ranks.count)):
                for features in ranks.gather(next(own, None)):
                    if features is not None:
                        yield features
                        bar.advance(len(features))
                between_batches()

    @torch.no_grad()
    def _features_of(self, batch: Batch) -> np.ndarray:
        def of_part(part: Batch) -> Tensor:
            inputs = map_tensors(lambda tensor: tensor.to(self._forward.device), part.inputs)
            return scores_in(self._forward(inputs))

        return torch.cat(self._micro_batches.map(of_part, batch)).cpu().numpy()

    def _on_every_rank(self, table: FeatureTable, entry: CacheEntry | None) -> np.ndarray:
        """The ranks on rank 0's machine map its store. Any others are sent a copy."""
        ranks = self._ranks
        is_stored = ranks.from_main(lambda: isinstance(table, StoredFeatures) and table.is_on_disk)
        values = table.values() if ranks.is_main else None
        if values is None and entry and is_stored and ranks.rank == ranks.local_rank:
            values = finished_features(entry, table.total)
        if any(ranks.gather(values is None)):
            for piece in pieces(table.total, _SAMPLES_SENT_AT_ONCE):
                features = ranks.from_main(partial(_copy_of, table, piece))
                if values is None:
                    table.append(features)
        return table.values() if values is None else values

    def _store_name(self, positions: np.ndarray, part: str) -> str | None:
        """None where the features may depend on something that no name could cover."""
        data, model, forward = self._data, self._model_config, self._forward
        transform = data.config.dataset.transform
        references = to_plain([*model.options.values(), transform])
        inputs = data.inputs_key(without=self._parts.unencoded_inputs)
        if inputs is None or any(map(is_placeholder, references)):
            return None
        modules = modules_of_layers(forward.model) | {ModelFile(model).module_name}
        modules |= sys.modules.keys() & {str(text).partition(":")[0] for text in references}
        code = code_digests(modules, users_files().values())
        if code is None:
            return None
        encoder = [model.family, to_plain(model.options), weights_digest(self._parts)]
        arithmetic = [forward.scoring_precision, self._batch_size, arithmetic_of(forward.device)]
        settings = [inputs.settings, part, encoder, arithmetic]
        samples = hashlib.sha256(positions.astype(np.int64).data).hexdigest()
        return StoreKey(settings, [inputs.version, samples, code]).name


def _batch_size(data: Data, unencoded: tuple[int, ...]) -> int:
    config = data.config
    inputs = [encoded for place, encoded in enumerate(data.inputs) if place not in unencoded]
    if config.loader.collate_fn or not all(
        encoded.is_uniform or encoded.is_padded for encoded in inputs
    ):
        size = int(config.loader.batch_size)
    else:
        values = sum(math.prod(encoded.spec.shape) for encoded in inputs)
        are_padded = all(encoded.is_padded for encoded in inputs)
        largest = _LARGEST_PADDED_BATCH if are_padded else _LARGEST_BATCH
        size = 2 ** int(math.log2(min(max(_VALUES_IN_A_BATCH // values, 1), largest)))
    return min(size, config.trainer.micro_batch_size or size)


def _locks(entry: CacheEntry, lock: ExitStack) -> bool:
    """It gives up after a moment, so that a run that waits for another can still be stopped."""
    with suppress(StoreIsBusy):
        lock.enter_context(entry.building(waits=False))
        return True
    return False


def _copy_of(table: FeatureTable, rows: slice) -> np.ndarray:
    return np.array(table.values()[rows])
