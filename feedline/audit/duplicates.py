"""Finds equal and nearly equal samples in time that grows with their number, not its square."""

import hashlib

import cv2
import numpy as np

from feedline.data.fields.image.decoding import with_channels

# A sketch is a square grey thumbnail followed by a square colour one, of these sizes.
_GREY_SIZE = 16
_COLOR_SIZE = 4
_GREY_VALUES = _GREY_SIZE**2

# The search sorts the sketches in several rounds, each by a new hash of this many bits, and
# compares every sketch with the next few in that order.
_ROUNDS = 12
_HASH_BITS = 20
_NEIGHBOURS = 6

# Two images are near duplicates if their grey thumbnails correlate this well, and their colour
# thumbnails differ by less than this on average, on the scale of 0 to 255.
_MIN_CORRELATION = 0.997
_MAX_COLOR_DIFFERENCE = 16

# A flat image has a norm of zero, which must not be divided by.
_MIN_NORM = 1e-6
_NO_PARTNER = -1


def digest(*pieces: bytes) -> int:
    """A 64-bit hash of a sample's content."""
    hash_bytes = hashlib.blake2b(b"".join(pieces), digest_size=8).digest()
    return int.from_bytes(hash_bytes, "little")


def sketch(image: np.ndarray) -> np.ndarray:
    """A grey thumbnail and a smaller one in colour, which survive resizing and compression."""
    thumbnail = _shrunk(image, _GREY_SIZE)
    grey = with_channels(thumbnail, 1)
    color = _shrunk(with_channels(thumbnail, 3), _COLOR_SIZE)
    return np.concatenate([grey.reshape(-1), color.reshape(-1)])


def equal_groups(digests: np.ndarray) -> list[np.ndarray]:
    """For each digest that occurs more than once, the indices at which it occurs."""
    order = np.argsort(digests, kind="stable")
    _, starts, counts = np.unique(digests[order], return_index=True, return_counts=True)
    is_repeated = counts > 1
    return [
        order[start : start + count]
        for start, count in zip(starts[is_repeated], counts[is_repeated], strict=True)
    ]


def near_pairs(sketches: np.ndarray) -> np.ndarray:
    """Rows of (earlier index, later index) for near duplicates, with the most alike first.

    Each later index is in at most one row. Sorting by a locality-sensitive hash puts look-alikes
    next to each other, so each sketch is compared with a few neighbours only.
    """
    greys = _unit_vectors(sketches[:, :_GREY_VALUES])
    colors = sketches[:, _GREY_VALUES:].astype(np.int16)
    # For each sketch, these hold the most similar earlier sketch so far.
    partners = np.full(len(sketches), _NO_PARTNER)
    best_correlations = np.zeros(len(sketches), np.float32)
    generator = np.random.default_rng(0)
    for _ in range(_ROUNDS):
        order = _order_by_random_hash(greys, generator)
        sorted_greys = greys[order]
        for gap in range(1, min(_NEIGHBOURS + 1, len(order))):
            earlier, later, correlations = _correlated_neighbours(sorted_greys, order, gap)
            color_differences = np.abs(colors[earlier] - colors[later]).mean(axis=1)
            has_same_colors = color_differences < _MAX_COLOR_DIFFERENCE
            is_better = has_same_colors & (correlations > best_correlations[later])
            partners[later[is_better]] = earlier[is_better]
            best_correlations[later[is_better]] = correlations[is_better]
    duplicates = np.flatnonzero(partners != _NO_PARTNER)
    duplicates = duplicates[np.argsort(-best_correlations[duplicates], kind="stable")]
    return np.stack([partners[duplicates], duplicates], axis=1)


def _shrunk(image: np.ndarray, size: int) -> np.ndarray:
    """The image as size x size x C, even with a single channel, whose axis OpenCV drops."""
    resized = cv2.resize(image, (size, size), interpolation=cv2.INTER_AREA)
    return resized.reshape(size, size, -1)


def _unit_vectors(rows: np.ndarray) -> np.ndarray:
    """The rows centred and of length 1, so that the dot product of two is their correlation."""
    vectors = rows.astype(np.float32)
    vectors -= vectors.mean(axis=1, keepdims=True)
    vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), _MIN_NORM)
    return vectors


def _order_by_random_hash(vectors: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """An order in which similar vectors tend to be close together.

    Each bit of the hash says whether a random projection is above its median. One more
    projection orders the vectors that have the same hash.
    """
    directions = generator.standard_normal((_GREY_VALUES, _HASH_BITS + 1), np.float32)
    projections = vectors @ directions
    tie_breakers = projections[:, 0]
    bit_projections = projections[:, 1:]
    bits = bit_projections > np.median(bit_projections, axis=0)
    hashes = bits @ (1 << np.arange(_HASH_BITS))
    return np.lexsort((tie_breakers, hashes))


def _correlated_neighbours(
    sorted_vectors: np.ndarray, order: np.ndarray, gap: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The earlier index, later index and correlation of similar vectors `gap` apart in `order`."""
    correlations = np.einsum("ij,ij->i", sorted_vectors[:-gap], sorted_vectors[gap:])
    matches = np.flatnonzero(correlations > _MIN_CORRELATION)
    earlier, later = np.sort([order[matches], order[matches + gap]], axis=0)
    return earlier, later, correlations[matches]
