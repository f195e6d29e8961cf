"""One process for each measurement. It is given a task as JSON, and prints its figures as JSON."""

import json
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any

BATCH, PHOTO_BATCH, PHOTO_SIDE, SMALLEST_CROP, RATE = 128, 64, 224, 0.08, 1e-3
Figures = dict[str, Any]


def passes(make: Callable[[], Iterable[Any]], epochs: int, shape: tuple[int, ...]) -> Figures:
    """Times `make()` and then each pass over it. Only samples of the right shape count."""
    began = time.perf_counter()
    batches = make()
    figures: Figures = {"setup": time.perf_counter() - began, "seconds": [], "samples": []}
    for _ in range(epochs):
        began = time.perf_counter()
        count = sum(len(inputs) for inputs, _ in batches if sorted(inputs.shape[1:]) == [*shape])
        figures["seconds"].append(time.perf_counter() - began)
        figures["samples"].append(count)
    return figures


def serve(*contenders: Callable[..., Figures]) -> None:
    by_name = {one.__name__: one for one in contenders}
    print(json.dumps(by_name[sys.argv[1]](**json.loads(sys.argv[2]))))
