"""From a model's scores to a mask of the original's size, for predictions and scores alike."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

# So many scores are interpolated at a time, which keeps them in the processor's cache.
_SCORES_AT_ONCE = 2**18


def best_classes(scores: Tensor, sizes: Sequence[Sequence[int]]) -> list[np.ndarray]:
    """For each size, each pixel's class once the classes x H x W scores are resized bilinearly."""
    classes, height, width = scores.shape
    table = scores.permute(1, 2, 0).reshape(-1, classes).float().contiguous()
    dtype = np.uint8 if classes <= 256 else np.int32
    best = _best_in_rows(table).astype(dtype).reshape(height, width)
    return [best if best.shape == tuple(size) else _resized(best, table, size) for size in sizes]


def _resized(best: np.ndarray, table: Tensor, size: Sequence[int]) -> np.ndarray:
    """`table` has a row of scores for each pixel of `best`.

    Between four pixels that agree on the best class, it is the best too. So scores are
    interpolated only near an outline, and a large photo costs little.
    """
    height, width = best.shape
    above, below, down = _neighbours(height, size[0])
    left, right, across = _neighbours(width, size[1])
    mask = best.take(left, axis=1).take(above, axis=0)

    is_near_outline = _is_mixed(best).take(left, axis=1).take(above, axis=0)
    places = np.flatnonzero(is_near_outline)
    step = max(_SCORES_AT_ONCE // table.shape[1], 1)
    for start in range(0, len(places), step):
        rows, columns = np.divmod(places[start : start + step], size[1])
        first, second, shares = left[columns], right[columns], across[columns]
        upper, lower = (
            _between(_rows_of(table, line + first), _rows_of(table, line + second), shares)
            for line in (above[rows] * width, below[rows] * width)
        )
        mask[rows, columns] = _best_in_rows(_between(upper, lower, down[rows]))
    return mask


def _neighbours(length: int, new_length: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each new pixel: the old ones on either side, and its way from the first to the second."""
    centres = ((np.arange(new_length) + 0.5) * length / new_length - 0.5).clip(0, length - 1)
    before = centres.astype(np.int64)
    return before, np.minimum(before + 1, length - 1), (centres - before).astype(np.float32)


def _is_mixed(best: np.ndarray) -> np.ndarray:
    """Whether each pixel differs from the one to its right, below it, or both."""
    padded = np.pad(best, (0, 1), mode="edge")
    return (best != padded[:-1, 1:]) | (best != padded[1:, :-1]) | (best != padded[1:, 1:])


def _rows_of(table: Tensor, rows: np.ndarray) -> Tensor:
    return table.index_select(0, torch.from_numpy(rows).to(table.device))


def _between(first: Tensor, second: Tensor, shares: np.ndarray) -> Tensor:
    return first.lerp_(second, torch.from_numpy(shares).to(first.device)[:, None])


def _best_in_rows(scores: Tensor) -> np.ndarray:
    return scores.max(1).indices.cpu().numpy()
