"""Fills a store during the scan, for as long as the budget and the disk allow."""

import logging
import time

import numpy as np

from feedline.data.columns.rows import Rows
from feedline.data.reading.combined import Joined
from feedline.data.reading.layout import MASK
from feedline.data.reading.scan_result import Survey
from feedline.data.store.cache import Place, is_on_network
from feedline.data.store.column_files import Store, StoreWriter, Unstorable, mapped
from feedline.files.writing import size_text

log = logging.getLogger(__name__)
SECONDS_BETWEEN_COMMITS = 2.0
_STATE_BYTES = 2048
_ALL_TARGETS = "all-targets"


class Storing:
    def __init__(self, place: Place, source: Joined, title: str) -> None:
        self._place, self._source = place, source
        self._writer = StoreWriter(place.folder, title)
        self.is_open = True
        self._reserved = 0.0
        self._will_overflow = False
        self._committed_at = time.monotonic()
        if self._writer.was_damaged:
            log.warning(f"The store in {place.folder} was damaged, and is built again.")
        if is_on_network(place.folder):
            log.warning(
                f"The cache {place.folder} is on a network file system, where it is slow and its "
                "locks may fail. Point FEEDLINE_CACHE at a local disk."
            )

    def resume(self, most_categories: int) -> Survey | None:
        if not self._writer.progress:
            return None
        survey = Survey.restore(self._writer.progress, self._source, most_categories)
        self._map_targets(survey)
        return survey

    def _map_targets(self, survey: Survey) -> None:
        column = self._writer.columns[_ALL_TARGETS]
        survey.target_pieces = [mapped(self._place.folder, _ALL_TARGETS, column)]

    def restart(self) -> None:
        self._writer.clear()

    def add(self, rows: Rows, targets: np.ndarray, share_done: float) -> None:
        """Append rows. With them, `share_done` of the source has been read, or 0 if unknown."""
        needed = self._writer.size() + rows.size() + 40 * len(targets) + _STATE_BYTES
        try:
            if needed > self._reserved and not self._reserve(needed, share_done):
                return
            self._writer.append(_ALL_TARGETS, targets)
            for name, values in rows.columns.items() if len(rows) else ():
                is_ragged = name == MASK or name in self._source.layout.own_columns
                self._writer.append(name, values, ragged=is_ragged)
        except OSError as error:
            self._stop(f"it cannot be written ({error.strerror})")
        except Unstorable:
            self._stop("the samples differ in type")

    def _reserve(self, needed: float, share_done: float) -> bool:
        expected = (
            (needed - _STATE_BYTES) / share_done
            if share_done
            else max(needed, self._source.file_state[1])
        )
        room = self._place.room()
        hopeless = not self._source.is_indexed and share_done and expected > 1.5 * room
        wanted = min(max(expected, 1.1 * needed), room)
        if needed > room or hopeless or not self._place.make_room(wanted):
            self._stop(
                f"about {size_text(expected)} would be needed, and loader.cache_limit leaves "
                f"{size_text(max(room, 0))}",
                keep_part=True,
            )
            return False
        if not self._reserved:
            log.info(
                f"Decoding once into a store of about {size_text(expected)} in "
                f"{self._place.folder} (loader.cache=off writes nothing)"
            )
        self._reserved = wanted
        self._will_overflow = self._source.is_indexed and expected > 0.8 * room
        return True

    def mark(self, survey: Survey) -> None:
        """Note a point from which a scan could go on, and commit it if one is due."""
        if not self.is_open:
            return
        is_last = survey.content is not None
        is_due = time.monotonic() - self._committed_at > SECONDS_BETWEEN_COMMITS
        if is_last or is_due or self._will_overflow:
            try:
                self._writer.commit(survey.state_dict(self._source))
                if survey.count and not self._source.is_indexed:
                    self._map_targets(survey)  # So that they take no memory.
            except OSError as error:
                self._stop(f"it cannot be written ({error.strerror})")
            self._committed_at = time.monotonic()

    def _stop(self, reason: str, *, keep_part: bool = False) -> None:
        self.is_open = False
        # After a failed write the disk is full, and the run needs room for its checkpoints.
        if keep_part and self._source.is_indexed and self._writer.progress:
            self._writer.roll_back()
            log.info(f"The store takes only a part: {reason}. The rest is read from the source.")
        else:
            self._writer.clear()
            log.info(f"No store is kept: {reason}. The data is read from the source.")

    def hand_over(self, survey: Survey) -> None:
        if (progress := self._writer.progress) and progress["count"] > len(progress["damaged"]):
            damaged = [position for position, _ in progress["damaged"]]
            survey.store = Store(self._writer, damaged, without=_ALL_TARGETS)
            survey.stored = progress["count"]
