"""Large arrays that come back into use once nothing refers to them.

The system takes such memory back at once, and faulting it in again costs more than filling it.
"""

import math
import weakref
from collections import deque
from typing import Any

import numpy as np
import torch

_SMALLEST = 2**20


class Buffers:
    def __init__(self) -> None:
        self._idle: deque[torch.Tensor] = deque(maxlen=8)

    def __reduce__(self) -> tuple:
        return Buffers, ()

    def empty(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        try:
            memory = self._idle.pop() if size >= _SMALLEST else None
        except IndexError:
            memory = None
        if memory is None or len(memory) < size:
            memory = torch.empty(size, dtype=torch.uint8, device="cpu")  # Aligned, unlike NumPy's.
        # Every view of this array, and every tensor on one, keeps it alive.
        whole = memory.numpy()
        if size >= _SMALLEST:
            weakref.finalize(whole, self._idle.append, memory).atexit = False
        return whole[:size].view(dtype).reshape(shape)
