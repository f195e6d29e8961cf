"""A vector for each sample: from a run's model, or from a pretrained one."""

import logging
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import torch

from feedline.config.schema import Config
from feedline.data.columns.positions import pieces
from feedline.data.loading.context import Purpose
from feedline.data.loading.data import Data
from feedline.data.loading.loader import Batch
from feedline.errors import FeedlineError
from feedline.nn.forward import Forward, scores_in
from feedline.nn.heads import Encoder
from feedline.nn.micro_batches import MicroBatches
from feedline.nn.model_file import ModelFile
from feedline.runtime.terminal import Progress
from feedline.training.setup.pretrained import pretrained_vectors

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)
_SAMPLES_AT_ONCE = 1024


class Run(Protocol):
    """What is needed of a `TrainedRun`."""

    config: Config

    def opened(
        self, inputs: Any, overrides: Sequence[str], purpose: Purpose
    ) -> AbstractContextManager[tuple[Data, Forward]]: ...


@dataclass(frozen=True)
class Embeddings:
    """Of some samples that follow each other."""

    #: All are numbers or all are text, throughout the input.
    ids: list[Any]
    #: NaN for a sample that cannot be read.
    vectors: np.ndarray
    is_unreadable: np.ndarray


def embedding_columns(width: int) -> list[str]:
    return [f"embedding_{index}" for index in range(width)]


def embed(run: Run, inputs: Any, overrides: Sequence[str] = ()) -> "pd.DataFrame":
    """A DataFrame with `id`, `embedding_0`, `embedding_1` and so on, for what `predict` takes."""
    import pandas as pd

    blocks = list(embeddings_from_run(run, inputs, overrides))
    vectors = np.concatenate([block.vectors for block in blocks])
    frame = pd.DataFrame(vectors, columns=embedding_columns(vectors.shape[1]))
    frame.insert(0, "id", [sample for block in blocks for sample in block.ids])
    if isinstance(inputs, pd.DataFrame) and not run.config.dataset.window:
        frame.index = inputs.index
    return frame


def embeddings_from_run(
    run: Run, inputs: Any, overrides: Sequence[str]
) -> Generator[Embeddings, None, None]:
    with run.opened(inputs, overrides, Purpose.PREDICT) as (data, forward):
        parts = ModelFile(run.config.model).parts(forward.model)
        encode = replace(forward, substitute=Encoder(parts, pools=True))
        micro_batches = MicroBatches(data.config.trainer.micro_batch_size)

        @torch.no_grad()
        def vectors_of(part: Batch) -> np.ndarray:
            vectors = scores_in(encode(part.inputs))
            if len(vectors) != len(part.ids):
                raise parts.cannot_embed()
            return vectors.cpu().numpy()

        def batches() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            with Progress("Embedding", data.test.samples) as bar:
                for batch in data.test.batches():
                    yield batch.ids.numpy(), np.concatenate(micro_batches.map(vectors_of, batch))
                    bar.advance(batch.size)

        yield from _named(data, data.splits.positions["test"], batches())


def pretrained_embeddings(data: Data) -> Iterator[Embeddings]:
    """Of every sample, with a label or without."""
    vectors = pretrained_vectors(data, with_unlabelled=True)
    positions = np.flatnonzero(data.splits.index.is_intact())
    groups = (positions[piece] for piece in pieces(len(positions), _SAMPLES_AT_ONCE))
    return _named(data, positions, ((group, vectors.at(group)) for group in groups))


def _named(
    data: Data, all_positions: np.ndarray, batches: Iterable[tuple[np.ndarray, np.ndarray]]
) -> Iterator[Embeddings]:
    """Gives the vectors their ids, and each unreadable sample its place among them."""
    if not len(all_positions):
        raise FeedlineError("The input has no sample that can be read.")
    spans_rows = data.splits.view.spans_rows
    # Past the end of one of several series, a window has a name where the others have a number.
    needs_text = spans_rows and not all(
        isinstance(sample, int)
        for piece in pieces(len(all_positions), _SAMPLES_AT_ONCE)
        for sample in _ids(data, all_positions[piece])
    )
    # A damaged row is a sample of its own only where samples are single rows.
    skipped = np.array([] if spans_rows else sorted(data.skipped), np.int64)
    for positions, vectors in batches:
        is_last = positions[-1] == all_positions[-1]
        due = len(skipped) if is_last else int(np.searchsorted(skipped, positions[-1]))
        damaged, skipped = skipped[:due], skipped[due:]
        for position in damaged.tolist():
            log.warning(f"No embedding for {data.skipped[position]}")
        places = np.searchsorted(positions, damaged)
        ids = _ids(data, np.insert(positions, places, damaged))
        yield Embeddings(
            ids=list(map(str, ids)) if needs_text else ids,
            vectors=np.insert(vectors, places, np.nan, axis=0),
            is_unreadable=np.insert(np.zeros(len(positions), bool), places, True),
        )


def _ids(data: Data, positions: np.ndarray) -> list[Any]:
    """A forecast of several steps has a key for each, which all begin with its series."""
    keys = data.keys(positions)
    return [key[0] for key in keys[:: len(keys) // len(positions)]]
