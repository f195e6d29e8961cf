"""The random generators that a dataset holds.

Each worker has a copy of such a generator, so left alone, all workers would draw the same numbers.
They are seeded for each sample, as the global generators are.
"""

import gc
import logging
import random
import sys
import sysconfig
import weakref
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any, TypeGuard

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Subset

from feedline.runtime.randomness import key

log = logging.getLogger(__name__)
_Generator = np.random.BitGenerator | np.random.RandomState | random.Random | torch.Generator
_MOST_OBJECTS_SEARCHED = 20_000
#: A longer list or dict holds samples, and no transforms.
_MOST_ITEMS_SEARCHED = 256
#: Seeding takes some microseconds for each generator and sample.
_MOST_GENERATORS = 256
_LIBRARY_FOLDERS = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_HOLD_NOTHING: tuple[type, ...] = (
    *(str, bytes, int, float, type(None), np.ndarray, np.generic, torch.Tensor),
    # These lead to the whole program.
    *(ModuleType, CodeType, FrameType, logging.Logger),
    # Even a look at one's class fails once its object is gone.
    *weakref.ProxyTypes,
)


class HeldGenerators:
    """Those of a dataset, of the datasets that it wraps, and of their transforms."""

    def __init__(self, dataset: object) -> None:
        self._dataset = dataset
        # Of many datasets that are joined, only the one that gives the sample needs seeding.
        self._members: list[HeldGenerators] = []
        self._generators: list[_Generator] = []
        if type(dataset) is ConcatDataset:
            self._members = [HeldGenerators(member) for member in dataset.datasets]
        elif type(dataset) is Subset:
            self._members = [HeldGenerators(dataset.dataset)]
        else:
            self._generators = _find_generators(dataset)
        self._has_any = bool(self._generators or any(self._members))

    def __bool__(self) -> bool:
        return self._has_any

    def __reduce__(self) -> tuple[type, tuple[object]]:
        """A new process has its own modules and classes, so it looks for itself."""
        return HeldGenerators, (self._dataset,)

    @contextmanager
    def seeded(self, seed: int, position: int) -> Iterator[None]:
        """For one sample. The states are put back, since other code may share a generator."""
        generators = self._used_at(position)
        states = list(map(_state_of, generators))
        for index, generator in enumerate(generators):
            _seed(generator, key(seed, position, index))
        try:
            yield
        finally:
            for generator, state in zip(generators, states, strict=True):
                _set_state(generator, state)

    def _used_at(self, position: int) -> list[_Generator]:
        dataset = self._dataset
        if type(dataset) is Subset:
            return self._members[0]._used_at(int(dataset.indices[position]))
        if type(dataset) is ConcatDataset:
            position %= len(dataset)
            index = bisect_right(dataset.cumulative_sizes, position)
            start = dataset.cumulative_sizes[index - 1] if index else 0
            return self._members[index]._used_at(position - start)
        return self._generators


def _state_of(generator: _Generator) -> Any:
    if isinstance(generator, np.random.BitGenerator):
        return generator.state
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state()


def _set_state(generator: _Generator, state: Any) -> None:
    if isinstance(generator, np.random.BitGenerator):
        generator.state = state
    elif isinstance(generator, random.Random):
        generator.setstate(state)
    else:
        generator.set_state(state)


def _seed(generator: _Generator, seed: int) -> None:
    if isinstance(generator, np.random.BitGenerator):
        generator.state = type(generator)(seed).state
    elif isinstance(generator, np.random.RandomState):
        generator.seed(seed % 2**32)
    elif isinstance(generator, torch.Generator):
        generator.manual_seed(seed)
    else:
        generator.seed(seed)


def _can_be_seeded(holder: object) -> TypeGuard[_Generator]:
    if isinstance(holder, np.random.RandomState):
        # Its `seed` fails on any other bit generator, which is then found inside it.
        return holder.get_state(legacy=False)["bit_generator"] == "MT19937"
    return isinstance(holder, _Generator) and not isinstance(holder, random.SystemRandom)


def _find_generators(dataset: object) -> list[_Generator]:
    """The nearest come first, in an order that is the same in every process."""
    generators: list[_Generator] = []
    # Holding the objects keeps their ids from being used again.
    seen = {id(dataset): dataset}
    waiting = deque(seen.values())
    while waiting:
        holder = waiting.popleft()
        if _can_be_seeded(holder):
            generators.append(holder)
        elif len(seen) < _MOST_OBJECTS_SEARCHED:
            for value in _held_by(holder):
                if id(value) not in seen and not issubclass(type(value), _HOLD_NOTHING):
                    seen[id(value)] = value
                    waiting.append(value)
    if len(generators) > _MOST_GENERATORS:
        log.warning(
            f"The dataset holds over {_MOST_GENERATORS} random generators. The further ones are "
            "not seeded, so workers may repeat their draws. Use one, or the global generators."
        )
    return generators[:_MOST_GENERATORS]


def _held_by(holder: Any) -> Iterable[object]:
    if isinstance(holder, np.random.Generator):
        return [holder.bit_generator]
    if isinstance(holder, FunctionType):
        return _used_by_function(holder)
    if isinstance(holder, type):
        return [*vars(holder).values(), *holder.__bases__] if _is_users(holder) else []
    if isinstance(holder, set | frozenset):
        return []  # Their order differs from process to process.
    if type(holder) in (list, tuple, dict) and len(holder) > _MOST_ITEMS_SEARCHED:
        return []
    # This covers attributes, slots, items, partial functions and bound methods.
    return gc.get_referents(holder)


def _used_by_function(function: FunctionType) -> list[object]:
    """What it closes over and, unless it is a library's, the globals that it names."""
    used: list[object] = [
        *(function.__closure__ or ()),
        function.__defaults__,
        function.__kwdefaults__,
    ]
    if function.__code__.co_filename.startswith(_LIBRARY_FOLDERS):
        return used
    return used + [function.__globals__.get(name) for name in _names_in(function.__code__)]


def _names_in(code: CodeType) -> list[str]:
    inner = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return [*code.co_names, *(name for each in inner for name in _names_in(each))]


def _is_users(kind: type) -> bool:
    if kind.__module__ in sys.builtin_module_names:
        return False
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)  # A notebook has none.
    return not (file and file.startswith(_LIBRARY_FOLDERS))
