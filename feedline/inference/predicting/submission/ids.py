"""The ids of the sample and of the input, in whatever way each spells them."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from typing import Any

from feedline.data.columns.categories import one_spelling, spelling_key
from feedline.data.formats.images.names import is_image_name
from feedline.data.sampling.windows.multi_step import MultiStepView
from feedline.errors import FeedlineError, listing
from feedline.inference.predicting.predictions import Predictions
from feedline.inference.predicting.submission.sample import Sample

_MONTH = re.compile(r"\d{4}-\d\d")
#: It joins the cells of an id that takes several columns.
_JOINT = " | "
NOWHERE = -1


class Identifiers:
    """The columns that tell the predictions apart: the input's, and a forecast's own."""

    def __init__(self, predictions: Predictions) -> None:
        self.predictions, view = predictions, predictions.data.splits.view
        self._key_at: dict[str, int] = {}
        if isinstance(view, MultiStepView):
            clock, series = view.timeline.clock, predictions.data.config.dataset.series
            self._key_at = {name: place for place, name in enumerate(view.key_columns)}
            # The sample may call them as the input does.
            for key, name in (("series", series), ("time", clock.name if clock else None)):
                self._key_at[name or key] = view.key_columns.index(key)
        labels = predictions.input.label_names
        all_names = dict.fromkeys([*predictions.input.names, *self._key_at])
        self.names = [name for name in all_names if name not in labels]

    def named(self, wanted: str) -> str | None:
        alike = [name for name in self.names if name.casefold() == wanted.casefold()]
        return wanted if wanted in alike else next(iter(alike), None)

    def rows(self, names: Sequence[str]) -> Iterator[list[Any]]:
        predictions = self.predictions
        of_input = predictions.aligned(predictions.input.rows(names))
        for keys, cells in zip(predictions.all_keys(), of_input, strict=True):
            yield [
                keys[self._key_at[name]] if name in self._key_at else cell
                for name, cell in zip(names, cells, strict=True)
            ]


class SampleIds:
    """Finds an id as it is written or else, say, as a file's name or as 7 for 007."""

    def __init__(self, sample: Sample, columns: Sequence[str], *, are_paths: bool = False) -> None:
        """With `are_paths`, whatever is looked for is a file's path, even without a suffix."""
        self._are_paths = are_paths
        rows = zip(*(sample.columns[name] for name in columns), strict=True)
        self.texts = list(map(joined, rows))
        self._place_of = {text: place for place, text in enumerate(self.texts)}
        if len(self._place_of) < len(self.texts):
            repeated = [text or "<blank>" for text, n in Counter(self.texts).items() if n > 1]
            raise FeedlineError(
                f"{sample.path} repeats ids in {listing(columns)}: {listing(repeated, 5)}. "
                "Each row needs an id of its own."
            )

    def find(self, text: str) -> int:
        if text in self._place_of:
            return self._place_of[text]
        endings = [text]
        if _has_known_suffix(text) or self._are_paths:
            parts = text.replace("\\", "/").split("/")
            endings = ["/".join(parts[start:]) for start in range(len(parts))]
        for ending in endings:
            place = self._place_of.get(ending, self._loose_place_of.get(_loosely(ending), NOWHERE))
            if place != NOWHERE:
                return place
        return NOWHERE

    @cached_property
    def _loose_place_of(self) -> dict[str, int]:
        """A folder that all ids begin with does not count, since the input may lie elsewhere."""
        texts = [text.replace("\\", "/") for text in self.texts]
        folder = "/".join(os.path.commonprefix([text.split("/")[:-1] for text in texts]))  # noqa: RUF071
        place_of: dict[str, int] = {}
        for place, text in enumerate(texts):
            key = _loosely(text.removeprefix(f"{folder}/"))
            place_of[key] = NOWHERE if key in place_of else place
        return place_of


def joined(cells: Iterable[Any]) -> str:
    return _JOINT.join("" if cell is None else str(cell) for cell in cells)


def _has_known_suffix(text: str) -> bool:
    return is_image_name(text) or text.lower().endswith(".txt")


def _loosely(text: str) -> str:
    """The same for `007`, `7.0` and `7.jpg`, and for any ISO spelling of one time."""
    if _JOINT in text:
        return _JOINT.join(map(_loosely, text.split(_JOINT)))
    if _has_known_suffix(text):
        text = text.rpartition(".")[0]
    if text[4:5] == "-":
        with suppress(ValueError):
            return str(datetime.fromisoformat(f"{text}-01" if _MONTH.fullmatch(text) else text))
    return spelling_key(one_spelling(text)) or text
