"""Passes a batch through a model in parts, where the whole does not fit in memory."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from torch import Tensor

from feedline.data.loading.loader import Batch
from feedline.data.sampling.order import ceil_div
from feedline.errors import FeedlineError
from feedline.runtime.memory import is_out_of_memory, out_of_memory
from feedline.runtime.transfer import map_tensors

T = TypeVar("T")
_NO_FIRST_AXIS = "its inputs are not tensors with a row for each sample"


class MicroBatches:
    def __init__(self, size: int | None, *, may_shrink: bool = True, smallest: int = 1) -> None:
        """`size` is the most samples in a part, or None for whole batches."""
        self.size = size
        self.may_shrink, self._smallest = may_shrink, smallest

    def map(self, function: Callable[[Batch], T], batch: Batch) -> list[T]:
        """The function's result for each part."""
        return self.fitted(lambda parts: [function(part) for part in parts], [batch])

    def fitted(self, function: Callable[[list[Batch]], T], batches: list[Batch]) -> T:
        """Call the function on the batches' parts, and again on smaller ones if memory runs out."""
        while True:
            parts = [part for batch in batches for part in self._parts_of(batch)]
            try:
                return function(parts)
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                self._shrink(error, batches, max(len(part.ids) for part in parts))
            # Only out here is the traceback gone, and with it the tensors of the failed attempt.

    def _shrink(self, error: Exception, batches: list[Batch], part_size: int) -> None:
        half = max(ceil_div(part_size, 2), self._smallest)
        if not all(map(_can_be_split, batches)):
            remedy = f"It cannot be split, since {_NO_FIRST_AXIS}. Lower loader.batch_size."
        elif half >= part_size:
            remedy = f"Not even {part_size} at a time will fit."
        elif not self.may_shrink:
            remedy = f"Add trainer.micro_batch_size={half} to take it in parts."
        else:
            self.size = half
            return
        raise out_of_memory(error, batches[0].size, remedy) from None

    def _parts_of(self, batch: Batch) -> list[Batch]:
        """They are about equal, since BatchNorm learns little from a small remainder."""
        if self.size is None or batch.share <= self.size:
            return [batch]
        if not _can_be_split(batch):
            raise FeedlineError(
                f"trainer.micro_batch_size cannot split this batch, since {_NO_FIRST_AXIS}. "
                "Lower loader.batch_size, and raise trainer.accumulate."
            )
        count = ceil_div(batch.share, self.size)
        return [
            _part(batch, batch.share * index // count, batch.share * (index + 1) // count)
            for index in range(count)
        ]


def _can_be_split(batch: Batch) -> bool:
    count = len(batch.ids)
    has_row_of_targets = batch.targets is None or len(batch.targets) == count
    return has_row_of_targets and _has_rows(batch.inputs, count)


def _has_rows(inputs: Any, count: int) -> bool:
    if isinstance(inputs, Tensor):
        return inputs.shape[:1] == (count,)
    if isinstance(inputs, Mapping):
        inputs = tuple(inputs.values())
    return type(inputs) is tuple and all(_has_rows(item, count) for item in inputs)


def _part(batch: Batch, start: int, stop: int) -> Batch:
    """These rows of this rank's share, as a batch of their own."""

    def rows_of(values: Any) -> Any:
        return values[start:stop] if isinstance(values, Tensor | list) else values

    fields = {name: rows_of(values) for name, values in vars(batch).items()}
    fields.update(inputs=map_tensors(rows_of, batch.inputs), collated=None)
    fields.update(size=stop - start, share=stop - start)
    return Batch(**fields)
