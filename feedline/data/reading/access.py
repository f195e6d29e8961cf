"""Where samples come from in this run: the store, the source by position, or a stream."""

import hashlib
import json
import logging
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from feedline.config.schema import Config, to_plain
from feedline.data.columns.rows import Rows, join
from feedline.data.reading.blocks import Blocks
from feedline.data.reading.combined import Joined
from feedline.data.reading.reader import Held, Reader, SourceReader
from feedline.data.reading.scan import Scanner
from feedline.data.reading.scan_result import Survey
from feedline.data.reading.streams import Feed, IndexedFeed, StreamFeed
from feedline.data.sampling.order import MOST_SHUFFLED, EpochSampler, Plan
from feedline.data.store import column_files as store
from feedline.data.store.cache import Place, cache_folder
from feedline.errors import FeedlineError
from feedline.files.writing import size_text
from feedline.runtime import machine

log = logging.getLogger(__name__)
# These keys leave the decoded samples as they are, or act through the decoder's settings.
_NOT_IN_THE_STORE = (
    "mean",
    "std",
    "transform",
    "channels",
    "image_size",
    "on_error",
    "max_skipped",
    "flip_pairs",
    "ignore_index",
)


@dataclass
class Supply:
    from_source: SourceReader
    config: Config
    #: The number of workers for reading the source.
    workers: int

    def __post_init__(self) -> None:
        self.source: Joined = self.from_source.source
        self.place: Place | None = None

    def scan(self, code: str, block_size: int, saved: Plan | None, *, is_audit: bool) -> Survey:
        config = self.config
        wants_store = (
            config.loader.uses_cache
            and config.dataset.limit is None
            and self.source.train.worth_storing
            and not self.source.runs_user_code
            and self.source.file_state[1] > 0
            and not (saved and saved.kind == "streamed")
        )
        if wants_store:
            try:
                self.place = Place(
                    self._identity(code), self.source.file_state[0], config.loader.cache_limit
                )
            except OSError as error:
                log.warning(
                    f"The cache {cache_folder()} cannot be written ({error.strerror}), so the data "
                    "is read from the source. FEEDLINE_CACHE names another folder."
                )
        blocks = Blocks(self.from_source, self.workers, config.loader.timeout)
        endless = config.trainer.steps_per_epoch is not None and self.source.may_be_endless
        self.survey = Scanner(blocks, config.dataset, block_size, endless, is_audit).scan(
            self.place
        )
        survey = self.survey
        self.reader = Reader(self.from_source, survey.codebook, survey.store, survey.stored)
        return survey

    def _identity(self, code: str) -> str:
        settings = to_plain(self.config.dataset)
        shaping = {key: one for key, one in settings.items() if key not in _NOT_IN_THE_STORE}
        decoder = asdict(self.from_source.decoder)
        identity = [
            store.VERSION,
            code,
            shaping,
            decoder,
            [one.name for one in self.source.train.fields],
            self.config.dataset.group,
            str(Path(settings["path"] or "").absolute()),
        ]
        return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()

    def natural_plan(self) -> Plan:
        survey = self.survey
        if not (survey.store or self.source.is_indexed or self.config.dataset.window):
            return Plan.streamed(survey.bytes / survey.count)
        size = survey.store.size if survey.store else 0
        if size > machine.memory() / 2 or survey.count > MOST_SHUFFLED:
            return Plan.blocked(size / max(survey.stored, 1))
        return Plan("indexed")

    def follow(self, plan: Plan, needed: Callable[[], np.ndarray]) -> None:
        """Use this plan. `needed` gives every position that the run reads."""
        self.plan = plan
        if plan.kind == "streamed" or self.reader.store or self.source.is_indexed:
            return
        if self.survey.bytes > machine.memory() / 2:
            raise FeedlineError(
                f"This run reads samples by position, and {size_text(self.survey.bytes)} are too "
                "many to hold in memory. Allow a store: loader.cache, loader.cache_limit."
            )
        groups = self._stream(needed(), None).groups(0, 0, self.survey.count, 4096)
        self.reader.store = Held(join([self.reader.load(group) for group in groups]))
        self.reader.stored = self.survey.count

    def feed(self, positions: np.ndarray, seed: int | None, *, varies: bool = False) -> Feed:
        if self.plan.kind == "streamed":
            return self._stream(positions, seed, varies)
        return IndexedFeed(EpochSampler(positions, self.plan, seed))

    def _stream(self, positions: np.ndarray, seed: int | None, varies: bool = False) -> Feed:
        timeout = self.config.loader.timeout
        return StreamFeed(
            self.source, self.survey, positions, self.plan, seed, self.workers, timeout, varies
        )

    def rows(self, positions: np.ndarray, size: int) -> Iterator[Rows]:
        """These samples, decoded, in source order."""
        blocks = Blocks(self.from_source, self.workers, self.config.loader.timeout)
        is_light = self.reader.store is not None or not self.source.layout.images
        groups = self.feed(positions, None).groups(0, 0, len(positions), size)
        return blocks.each(self.reader.load, groups, is_light=is_light)

    def describe(self) -> str:
        survey, is_streamed = self.survey, self.plan.kind == "streamed"
        if self.place and survey.store and not is_streamed:
            part = "" if survey.stored == survey.count else f" for {survey.stored:,} samples"
            return f"{size_text(survey.store.size)}{part} in {self.place.folder}"
        return "none; streamed through a shuffle buffer" if is_streamed else "none"

    def close(self) -> None:
        if self.place:
            self.place.release()
