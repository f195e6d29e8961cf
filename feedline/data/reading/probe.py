"""A first look at some training samples, before any setting that depends on them is fixed."""

import logging
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.config.schema import Config
from feedline.data.columns.rows import Rows, join
from feedline.data.fields.image.decoding import Decoder
from feedline.data.fields.image.settings import ImageSettings, settle
from feedline.data.loading.fingerprint import rows_digest
from feedline.data.reading.blocks import Blocks
from feedline.data.reading.combined import Joined
from feedline.data.reading.reader import SourceReader, damage_error
from feedline.errors import DamagedSample, FeedlineError, FieldsInDoubt
from feedline.runtime.workers import Workers

log = logging.getLogger(__name__)
_IMAGES = 1024
_OTHERS = 32
_EXAMPLES = 4


@dataclass
class Probe:
    source: Joined
    config: Config

    def __post_init__(self) -> None:
        self._decoder = Decoder(None, self.config.dataset.max_pixels)
        user_code = self.source.runs_user_code
        self._workers = Workers(_call, 0, self.config.loader.timeout, user_code=user_code)

    def rows(self) -> Rows:
        """Samples spread over an indexed source, or the first of a stream. Images stay encoded."""
        source, layout = self.source, self.source.layout
        many = layout.images and not source.runs_user_code and not self.config.dataset.limit
        count = _IMAGES if many else _OTHERS
        if source.is_indexed:
            size = len(source.bounds["train"])
            positions = np.unique(np.linspace(0, size - 1, min(count, size)).astype(np.int64))
            rows = self._run(source.read, positions) if size else Rows(positions, {})
        else:
            try:
                rows = self._first(min(count, 256))
            except FieldsInDoubt:
                source.revise()
                rows = self._first(min(count, 256))
        if not len(rows) and rows.damaged:
            raise damage_error(rows.damaged, complete=False)
        if not len(rows):
            raise FeedlineError("The training data has no samples: the source gave nothing.")
        return rows

    def _first(self, count: int) -> Rows:
        blocks = Blocks(SourceReader(self.source, self._decoder), 0, self.config.loader.timeout)
        pieces = [Rows(np.arange(0), {})]
        stream: Any = blocks.streamed(enough=lambda part, seen: False)
        with closing(stream):
            for block in stream:
                if block.shard and block.shard[0] != "train":
                    break
                pieces.append(block.rows)
                if sum(map(len, pieces)) >= count:
                    break
        return join(pieces)

    def image_settings(
        self, rows: Rows, column: str, of_model: dict[str, Any], saved: dict | None = None
    ) -> ImageSettings:
        headers, examples, damaged = self._run(self._look, rows, column)
        if not headers:
            raise damage_error(damaged, complete=False)
        return settle(headers, examples, self.config.dataset, self.config.augment, of_model, saved)

    def _look(self, rows: Rows, column: str) -> tuple[list, list, dict[int, str]]:
        has_transform = self.config.dataset.transform or self.config.augment.transform
        headers, examples, damaged = [], [], {}  # type: ignore[var-annotated]
        for position, value in zip(rows.ids.tolist(), rows.columns[column], strict=True):
            try:
                if has_transform and len(examples) < _EXAMPLES:
                    examples.append(self._decoder.decode(value)[0])
                headers.append(self._decoder.header(value))
            except DamagedSample as error:
                damaged[position] = str(error)
        return headers, examples, damaged

    def warn_if_random(self, rows: Rows) -> None:
        if not len(rows) or not self.config.split.val or self.config.trainer.steps_per_epoch:
            return
        again = self.source.read(rows.ids, seed=1) if self.source.is_indexed else self.rows()
        if rows_digest(again) != rows_digest(rows):
            log.warning(
                "The dataset augments or shuffles inside, and is split in two: validation is not "
                "repeatable, and may share samples with training. Give two objects, the second "
                'without any randomness: {"train": ..., "val": ...}'
            )

    def _run(self, *task: Any) -> Any:
        return self._workers.submit(task)()


def _call(task: tuple) -> Any:
    return task[0](*task[1:])
