"""`dataset.weight`: how much each sample counts, in the loss and in the scores."""

from collections.abc import Mapping

import numpy as np

from feedline.config.schema import Config
from feedline.data.formats.tables.infer_types import TableHints, sortable_values
from feedline.data.sampling.split_keys import column_chunks
from feedline.data.sampling.splits import SPLIT_TITLES, Splits
from feedline.data.source import Source
from feedline.errors import FeedlineError, counted


def read_weights(
    sources: Mapping[str, Source], splits: Splits, config: Config
) -> np.ndarray | None:
    """A weight for each position. Each split's mean is 1, so the column's unit changes nothing."""
    name = config.dataset.weight
    if name is None:
        return None
    hints = TableHints.from_options(config.dataset.options)
    by_part = []
    for part, span in splits.index.parts.items():
        chunks = column_chunks(sources[part], name, len(span), "dataset.weight")
        by_part.append(sortable_values(name, chunks, hints, "dataset.weight"))
    by_row = np.concatenate(by_part)
    weights = np.zeros(len(by_row), np.float32)
    for split, positions in splits.positions.items():
        if len(positions):
            rows = splits.view.target_rows(positions)
            _check_weights(by_row[rows], rows, name, SPLIT_TITLES[split])
            weights[positions] = by_row[rows] / by_row[rows].mean()
    return weights


def _check_weights(weights: np.ndarray, rows: np.ndarray, name: str, title: str) -> None:
    is_unfit = ~(np.isfinite(weights) & (weights >= 0))
    if is_unfit.any():
        raise FeedlineError(
            f"dataset.weight={name} is blank, negative or infinite for "
            f"{counted(int(is_unfit.sum()), 'sample')}; the first is sample {rows[is_unfit][0]:,}, "
            "counted from 0. Give each a weight of 0 or more."
        )
    if not weights.any():
        raise FeedlineError(f"dataset.weight={name} is 0 for every {title} sample.")
