"""Outliers and look-alikes, by the cosine distance between the samples' vectors."""

from collections.abc import Callable, Iterator

import numpy as np
import torch

from feedline.data.columns.positions import pieces
from feedline.runtime.terminal import Progress

#: Gives the vectors in these rows, each of length 1. Only a few are ever in memory together.
Vectors = Callable[[np.ndarray], np.ndarray]
_MOST_DRAWN = 8192
_SAMPLES_AT_ONCE = 2048
#: With fewer, a handful of like strays would vouch for each other.
_NEIGHBOURS = 10
#: A look-alike is nearer than this share of the usual distance to the nearest training sample.
_LOOK_ALIKE_SHARE = 0.25
_LEAST_NORM = 1e-12


def of_length_one(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), _LEAST_NORM)


def drawn_rows(count: int) -> np.ndarray:
    """All of a few thousand rows, and of more a random choice, in order."""
    return np.sort(np.random.default_rng(0).permutation(count)[:_MOST_DRAWN])


def with_progress(title: str, count: int) -> Iterator[np.ndarray]:
    """All rows, a few at a time."""
    with Progress(title, count) as bar:
        for start in range(0, count, _SAMPLES_AT_ONCE):
            rows = np.arange(start, min(start + _SAMPLES_AT_ONCE, count))
            yield rows
            bar.advance(len(rows))


def outlier_scores(vectors: Vectors, count: int) -> np.ndarray:
    """Each sample's mean distance to its nearest neighbours among the drawn rows."""
    reference_rows = drawn_rows(count)
    reference = vectors(reference_rows)
    neighbours = min(_NEIGHBOURS, count - 1)
    scores = np.empty(count)
    for rows in with_progress("Ranking outliers", count):
        similarities = vectors(rows) @ reference.T
        similarities[rows[:, None] == reference_rows] = -np.inf
        nearest = torch.from_numpy(similarities).topk(neighbours, dim=1).values
        scores[rows] = 1 - nearest.mean(dim=1).numpy()
    return scores


def look_alikes(vectors: Vectors, training: np.ndarray, held_out: np.ndarray) -> np.ndarray:
    """Pairs of a training row and a held-out row, such as a photo and its crop. Nearest first."""
    if not (len(training) and len(held_out)):
        return np.empty((0, 2), np.int64)
    partners, distances = np.zeros(len(held_out), np.int64), np.full(len(held_out), np.inf)
    for places in with_progress("Comparing the splits", len(held_out)):
        queries = vectors(held_out[places])
        for piece in pieces(len(training), _SAMPLES_AT_ONCE):
            rows = training[piece]
            similarities = queries @ vectors(rows).T
            nearest = 1 - similarities.max(axis=1)
            is_nearer = nearest < distances[places]
            partners[places[is_nearer]] = rows[similarities[is_nearer].argmax(axis=1)]
            distances[places[is_nearer]] = nearest[is_nearer]
    alike = np.flatnonzero(distances < _LOOK_ALIKE_SHARE * np.median(distances))
    alike = alike[np.argsort(distances[alike], kind="stable")]
    return np.stack([partners[alike], held_out[alike]], axis=1)
