"""Finds equal and nearly equal samples in time that grows with their number, not its square."""

import hashlib

import cv2
import numpy as np

from feedline.data.fields.image.decoding import with_channels

_SIDE, _COLOR_SIDE = 16, 4
_ROUNDS, _BITS, _NEIGHBOURS = 12, 20, 6
_LEAST_CORRELATION = 0.997
_MOST_COLOR_DIFFERENCE = 16


def digest(*pieces: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(b"".join(pieces), digest_size=8).digest(), "little")


def sketch(image: np.ndarray) -> np.ndarray:
    """A grey thumbnail and a smaller one in colour, which survive resizing and compression."""
    small = cv2.resize(image, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA).reshape(
        _SIDE, _SIDE, -1
    )
    color = cv2.resize(with_channels(small, 3), (_COLOR_SIDE,) * 2, interpolation=cv2.INTER_AREA)
    return np.concatenate([with_channels(small, 1).reshape(-1), color.reshape(-1)])


def equal_groups(digests: np.ndarray) -> list[np.ndarray]:
    """The indices that share each repeated digest."""
    order = np.argsort(digests, kind="stable")
    _, starts, counts = np.unique(digests[order], return_index=True, return_counts=True)
    repeated = zip(starts[counts > 1], counts[counts > 1], strict=True)
    return [order[start : start + count] for start, count in repeated]


def near_pairs(sketches: np.ndarray) -> np.ndarray:
    """Pairs of indices, the most alike first, with at most one pair for each later index.

    Sorting by the signs of random projections puts look-alikes side by side, so each sketch is
    compared with a few neighbours only.
    """
    shapes = sketches[:, : _SIDE**2].astype(np.float32)
    colors = sketches[:, _SIDE**2 :].astype(np.int16)
    shapes -= shapes.mean(axis=1, keepdims=True)
    shapes /= np.maximum(np.linalg.norm(shapes, axis=1, keepdims=True), 1e-6)
    random = np.random.default_rng(0)
    partner, likeness = np.full(len(shapes), -1), np.zeros(len(shapes), np.float32)
    for _ in range(_ROUNDS):
        projected = shapes @ random.standard_normal((_SIDE**2, _BITS + 1), np.float32)
        codes = (projected[:, 1:] > np.median(projected[:, 1:], axis=0)) @ (1 << np.arange(_BITS))
        order = np.lexsort((projected[:, 0], codes))
        ordered = shapes[order]
        for gap in range(1, min(_NEIGHBOURS + 1, len(order))):
            correlation = np.einsum("ij,ij->i", ordered[:-gap], ordered[gap:])
            at = np.flatnonzero(correlation > _LEAST_CORRELATION)
            first, second = np.sort([order[at], order[at + gap]], axis=0)
            keep = np.abs(colors[first] - colors[second]).mean(axis=1) < _MOST_COLOR_DIFFERENCE
            keep &= correlation[at] > likeness[second]
            partner[second[keep]], likeness[second[keep]] = first[keep], correlation[at][keep]
    found = np.flatnonzero(partner >= 0)
    found = found[np.argsort(-likeness[found], kind="stable")]
    return np.stack([partner[found], found], axis=1)
