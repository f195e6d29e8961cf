"""Matches a split once for all that is asked about it: metrics, threshold, tables and review."""

from feedline.tasks.detection.scoring.average_precision import Precisions, precisions_of
from feedline.tasks.detection.scoring.matching import Images, Matches, match


class Scorer:
    """It remembers the latest lists that it was given, which nothing changes in place."""

    def __init__(self) -> None:
        self._latest: tuple[Images, Images, Matches] | None = None
        self._precisions: Precisions | None = None

    def matches(self, found: Images, true: Images) -> Matches:
        if not (self._latest and self._latest[0] is found and self._latest[1] is true):
            self._latest, self._precisions = (found, true, match(found, true)), None
        return self._latest[2]

    def precisions(self, found: Images, true: Images) -> Precisions:
        matches = self.matches(found, true)
        if self._precisions is None:
            self._precisions = precisions_of(matches)
        return self._precisions
