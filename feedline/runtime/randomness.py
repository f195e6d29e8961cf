"""Randomness as a pure function of keys such as (seed, epoch, position)."""

import hashlib
import random
from typing import Any, NamedTuple

import numpy as np
import torch

# The constants of the SplitMix64 generator.
_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)
_FIRST_MULTIPLIER = np.uint64(0xBF58476D1CE4E5B9)
_SECOND_MULTIPLIER = np.uint64(0x94D049BB133111EB)
# A float64 holds this many bits of an integer exactly.
_FLOAT_BITS = 53


def key(*parts: object) -> int:
    """A 64-bit hash of all the parts in order, so that (1, 2) and (2, 1) are unrelated."""
    text = ",".join(map(str, parts))
    digest = hashlib.blake2b(text.encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little")


def hashed(base: int, positions: np.ndarray) -> np.ndarray:
    """A random uint64 for each position: the output of SplitMix64 seeded with the key `base`.

    Different positions never get the same value.
    """
    state = positions.astype(np.uint64) * _GOLDEN_GAMMA + np.uint64(base)
    state ^= state >> np.uint64(30)
    state *= _FIRST_MULTIPLIER
    state ^= state >> np.uint64(27)
    state *= _SECOND_MULTIPLIER
    return state ^ (state >> np.uint64(31))


def shuffled_order(base: int, positions: np.ndarray) -> np.ndarray:
    """The indices that put `positions` in a random order."""
    return np.argsort(hashed(base, positions))


def uniform(base: int, positions: np.ndarray, count: int) -> np.ndarray:
    """`count` rows of numbers in [0, 1), with a column for each position."""
    counters = positions.astype(np.int64) * count + np.arange(count)[:, None]
    top_bits = hashed(base, counters) >> np.uint64(64 - _FLOAT_BITS)
    return top_bits / 2.0**_FLOAT_BITS


def seed_globals(seed: int) -> None:
    """Seed the global generators of Python, NumPy and torch's CPU, which a user's code uses."""
    random.seed(seed)
    np.random.seed(seed % 2**32)  # NumPy refuses a larger seed.
    torch.default_generator.manual_seed(seed)


class _GlobalState(NamedTuple):
    """The states of the generators that `seed_globals` seeds."""

    python_state: tuple[Any, ...]
    numpy_state: Any
    torch_state: torch.Tensor

    @classmethod
    def capture(cls) -> "_GlobalState":
        return cls(random.getstate(), np.random.get_state(), torch.get_rng_state())

    def restore(self) -> None:
        random.setstate(self.python_state)
        np.random.set_state(self.numpy_state)
        torch.set_rng_state(self.torch_state)


class PrivateRandom:
    """Gives the code in a `with` block a separate state of the global random generators.

    Draws inside the block do not affect those outside. The first block starts from `seed`, and
    each later block goes on from where the previous one ended.
    """

    def __init__(self, seed: int = 0) -> None:
        self._seed = seed
        # Inside a block this is the outer state, and between blocks it is the private state.
        self._inactive_state: _GlobalState | None = None

    def __enter__(self) -> None:
        self._swap_states()

    def __exit__(self, *exception: object) -> None:
        self._swap_states()

    def _swap_states(self) -> None:
        active_state = _GlobalState.capture()
        if self._inactive_state is None:
            seed_globals(self._seed)
        else:
            self._inactive_state.restore()
        self._inactive_state = active_state
