"""Randomness as a pure function of keys such as (seed, epoch, position)."""

import hashlib
import random

import numpy as np
import torch

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def key(*parts: object) -> int:
    """64 bits from all the parts together, so that (1, 2) and (2, 1) share nothing."""
    text = ",".join(map(str, parts))
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")


def hashed(base: int, positions: np.ndarray) -> np.ndarray:
    """SplitMix64 at each position. Different positions never collide."""
    state = positions.astype(np.uint64) * _GOLDEN + np.uint64(base)
    state ^= state >> np.uint64(30)
    state *= np.uint64(0xBF58476D1CE4E5B9)
    state ^= state >> np.uint64(27)
    state *= np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


def shuffled_order(base: int, positions: np.ndarray) -> np.ndarray:
    """The indices that put `positions` in a random order."""
    return np.argsort(hashed(base, positions))


def uniform(base: int, positions: np.ndarray, count: int) -> np.ndarray:
    """`count` rows of numbers in [0, 1), with a column for each position."""
    draws = positions.astype(np.int64) * count + np.arange(count)[:, None]
    return (hashed(base, draws) >> np.uint64(11)) / 2.0**53


def seed_globals(seed: int) -> None:
    """Seed what a user's code draws from on the CPU."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)


class PrivateRandom:
    """A global random state of its own, in force inside each `with` and kept between them."""

    def __init__(self, seed: int = 0) -> None:
        self._seed = seed
        self._other: tuple | None = None

    def __enter__(self) -> None:
        self._swap()

    def __exit__(self, *exception: object) -> None:
        self._swap()

    def _swap(self) -> None:
        current = random.getstate(), np.random.get_state(), torch.get_rng_state()
        if self._other is None:
            seed_globals(self._seed)
        else:
            random.setstate(self._other[0])
            np.random.set_state(self._other[1])
            torch.set_rng_state(self._other[2])
        self._other = current
