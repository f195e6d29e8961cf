"""What all parts share."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import numpy as np

#: The JSON file beside the model, or a part of it.
About = dict[str, Any]
Item = TypeVar("Item")


class InputError(ValueError):
    """The input, or the place for the output, cannot be used. The message says why."""


class Batch(NamedTuple):
    #: The first cells of each row of predictions, such as its id.
    keys: list[list[Any]]
    #: An array for each input of the model.
    arrays: list[np.ndarray]
    #: The height and the width of each original image.
    sizes: Sequence[tuple[int, int]] = ()


def in_batches(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch
