"""The pass over the data before training. It is skipped where the source can tell all it finds."""

import logging
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from feedline.config.schema import DatasetConfig
from feedline.data.loading.fingerprint import content_digest
from feedline.data.reading.blocks import Block, Blocks
from feedline.data.reading.layout import Codebook
from feedline.data.reading.reader import damage_error
from feedline.data.reading.scan_result import Survey
from feedline.data.sampling.split import choose, strata_of
from feedline.data.store.builder import Storing
from feedline.data.store.cache import Place
from feedline.errors import FeedlineError, FieldsInDoubt
from feedline.runtime.terminal import Progress

log = logging.getLogger(__name__)
# The start of an endless stream that gives its classes, statistics and validation samples.
ENDLESS_LOOK = 10_000
_DAMAGE_BEFORE_GIVING_UP = 50


@dataclass
class Scanner:
    blocks: Blocks
    config: DatasetConfig
    #: Samples that one worker reads at a time.
    block_size: int
    #: Whether a stream that may be endless is taken to be so.
    allows_endless: bool = False
    #: Whether to read everything and go on past any damage, as an audit does.
    is_audit: bool = False

    def scan(self, place: Place | None) -> Survey:
        if place is None:
            return self._scan(None)
        with place.building():
            title = f"{self.config.format}: {self.config.path}"
            storing = Storing(place, self.blocks.source, title)
            survey = self._scan(storing)
            storing.hand_over(survey)
            return survey

    def _scan(self, storing: Storing | None) -> Survey:
        source = self.blocks.source
        survey = (storing and storing.resume(self.config.max_categories)) or self._new_survey()
        if source.is_indexed:
            # Also with a whole store, which lacks the labels of samples that cannot be read.
            self._scan_indexed(survey, storing)
        if survey.content is not None:
            return survey
        if not source.is_indexed:
            try:
                self._scan_stream(survey, storing)
            except FieldsInDoubt:
                log.info("The data changes further on, so all of it is read to settle the types.")
                source.revise()
                survey = self._new_survey()
                survey.revised = True
                if storing:
                    storing.restart()
                self._scan_stream(survey, storing)
        survey.content = content_digest(source.files, sparing=self.config.limit is not None)
        if storing and survey.count:
            storing.mark(survey)
        return survey

    def _new_survey(self) -> Survey:
        return Survey(Codebook(self.blocks.source.layout, self.config.max_categories))

    def _scan_indexed(self, survey: Survey, storing: Storing | None) -> None:
        source, layout = self.blocks.source, self.blocks.source.layout
        total = sum(map(len, source.bounds.values()))
        known = self._known_targets(survey.codebook, total)
        if self.config.limit:
            survey.chosen = self._limited(source.bounds, known)
        must_read = (
            known is None
            or bool(layout.numbers or layout.categories)
            or self.config.on_error == "skip"
            or self.is_audit
        )
        if (must_read or storing) and survey.count < total:
            positions = np.arange(survey.count, total) if survey.chosen is None else survey.chosen
            blocks = self.blocks.indexed(positions, self.block_size)
            size = total if survey.chosen is None else len(survey.chosen)
            self._take_in(blocks, survey, storing, size, must_read)
        if known is not None:
            survey.target_pieces = [known]
        elif survey.count < total:
            survey.target_pieces.append(np.full(total - survey.count, np.nan))
        survey.count = total

    def _known_targets(self, codebook: Codebook, total: int) -> np.ndarray | None:
        source = self.blocks.source
        if not source.layout.target:
            return np.broadcast_to(np.nan, total)
        if (given := source.listed_targets()) is None:
            return None
        values = map(source.layout.target_values, given)
        known = np.concatenate([codebook.encode_targets(one, learn=True) for one in values])
        return None if np.isinf(known).any() else known

    def _scan_stream(self, survey: Survey, storing: Storing | None) -> None:
        source, limit = self.blocks.source, self.config.limit

        def enough(part: str, count: int) -> bool:
            if self.allows_endless and source.parts[part].may_be_endless:
                return count >= min(limit or ENDLESS_LOOK, ENDLESS_LOOK)
            if not limit or count < limit:
                return False
            # A file that is sorted by label would give a trial with one class.
            latest = survey.targets[survey.count - count :]
            return not source.layout.target or part != "train" or _varies(latest)

        decodes = source.layout.images and (
            storing or self.config.on_error == "skip" or self.is_audit or source.layout.has_mask
        )
        blocks = self.blocks.streamed(
            survey.count,
            len(survey.shards),
            decode_size=self.block_size if decodes and not limit else None,
            enough=enough if limit or self.allows_endless else None,
        )
        if decodes and limit:
            blocks = (_with(block, self.blocks.reader(block.rows)) for block in blocks)
        self._take_in(blocks, survey, storing, None, must_read=True)
        if limit:
            bounds = survey.bounds(source)
            survey.chosen = self._limited(bounds, survey.targets)
            reach = [range(span.start, span.start + limit) for span in bounds.values()]
            past = [at for at in survey.damaged if not any(at in span for span in reach)]
            for position in past:
                del survey.damaged[position]
            survey.chosen = np.union1d(np.setdiff1d(survey.chosen, past), list(survey.damaged))
            survey.chosen = survey.chosen.astype(np.int64)

    def _limited(self, bounds: dict[str, range], targets: np.ndarray | None) -> np.ndarray:
        assert self.config.limit
        chosen = []
        for part, span in bounds.items():
            count = self.config.limit if part == "train" else max(self.config.limit // 4, 1)
            positions = np.arange(span.start, span.stop)
            if self.config.window or len(span) <= count:
                chosen.append(positions[: self.config.limit])
                continue
            strata = strata_of(targets, positions)
            if (strata >= 0).any():
                positions, strata = positions[strata >= 0], strata[strata >= 0]
            mask = choose(positions, np.maximum(strata, 0), count, seed=0, at_least_one=True)
            chosen.append(positions[mask])
        return np.concatenate(chosen)

    def _take_in(
        self,
        blocks: Iterable[Block],
        survey: Survey,
        storing: Storing | None,
        total: int | None,
        must_read: bool,
    ) -> None:
        title = "Storing" if storing else "Scanning"
        with Progress(title, total, survey.count) as progress, closing(blocks):  # type: ignore
            for block in blocks:
                estimate = block.end / block.share_done if block.share_done and not total else 0
                progress.advance(len(block.rows), int(estimate))
                survey.bytes += block.bytes
                if block.shard:
                    survey.shards.append(block.shard)
                    survey.cut_short += [block.shard[0]] * block.is_cut_short
                else:
                    rows, targets = survey.add(block.rows, block.end)
                    if storing and storing.is_open:
                        storing.add(rows, targets, block.share_done)
                if storing and (block.shard or self.blocks.source.is_indexed):
                    storing.mark(survey)
                self._give_up_if_hopeless(survey)
                if not must_read and not (storing and storing.is_open):
                    return

    def _give_up_if_hopeless(self, survey: Survey) -> None:
        if self.is_audit or self.config.limit or len(survey.damaged) < _DAMAGE_BEFORE_GIVING_UP:
            return
        if self.config.on_error == "fail":
            raise damage_error(survey.damaged, complete=False)


def check_damage(survey: Survey, config: DatasetConfig) -> None:
    if survey.damaged and config.on_error == "fail":
        raise damage_error(survey.damaged)
    count = survey.count if survey.chosen is None else len(survey.chosen)
    # In a handful of files, one that is damaged is no sign of a wider fault.
    if len(survey.damaged) > max(config.max_skipped * count, 2 * bool(config.max_skipped)):
        raise FeedlineError(
            f"{len(survey.damaged):,} of {count:,} samples cannot be read, which is more than "
            f"dataset.max_skipped={config.max_skipped:g} allows. Mend them, or raise that share. "
            f"The first:\n  {min(survey.damaged.items())[1]}"
        )


def _varies(targets: np.ndarray) -> bool:
    present = targets[~np.isnan(targets)]
    return len(present) > 0 and bool(present.min() < present.max())


def _with(block: Block, rows: object) -> Block:
    block.rows = rows
    return block
