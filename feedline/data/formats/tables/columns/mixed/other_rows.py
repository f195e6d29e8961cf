"""What the profiles of single columns cannot show: how rows pair up, and what a test file has."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import pyarrow as pa

from feedline.data.formats.tables.column_names import loosely
from feedline.data.formats.tables.columns.evidence import (
    FEWEST_TO_JUDGE,
    is_named_like_id,
    likely_kind,
)
from feedline.data.formats.tables.columns.kinds import CategoryColumn
from feedline.data.formats.tables.columns.mixed.free_text import word_counts
from feedline.data.formats.tables.columns.mixed.giveaways import find_giveaways
from feedline.data.formats.tables.columns.profile import Profile
from feedline.data.formats.tables.table_file import TableFile

#: Gives the training rows' cells of these columns, in pieces.
ReadColumns = Callable[[list[str]], Iterable[dict[str, pa.Array]]]
#: Of a wide table, such as one with an embedding, only the columns at its ends are compared.
_COLUMNS_AT_EACH_END = 50


class OtherRows:
    """It reads nothing until it is asked, which a table without text or images never does."""

    def __init__(
        self, read: ReadColumns, targets: Sequence[str], open_test: Callable[[], TableFile | None]
    ) -> None:
        self._read, self._targets, self._open_test = read, targets, open_test
        #: Whether `useless` met a column with a name for each of the target's values.
        self.name_the_classes = False

    def useless(
        self, profiles: Mapping[str, Profile], texts_and_images: list[str], others: list[str]
    ) -> dict[str, str]:
        """The inputs that new rows will not have, or that say nothing about them, and why."""
        reasons: dict[str, str] = {}
        if len(self._targets) == 1:
            (target,) = self._targets
            ends = [*others[:_COLUMNS_AT_EACH_END], *others[-_COLUMNS_AT_EACH_END:]]
            compared = list(dict.fromkeys(ends))
            giveaways = find_giveaways(self._read([target, *compared]), target, compared)
            reasons, self.name_the_classes = giveaways.reasons, bool(giveaways.class_names)
        for name in others:
            if _names_few_rows(name, profiles[name]):
                reasons.setdefault(name, "an id of a few rows")
        test = self._open_test()
        lacking = lacked_by(test, [*texts_and_images, *others]) if test and test.has_names else []
        # A file that has none of the texts and images holds something else.
        if test and not set(texts_and_images) <= set(lacking):
            for name in lacking:
                reasons.setdefault(name, f"not in {test.path.name}")
        return reasons


def _names_few_rows(name: str, profile: Profile) -> bool:
    """As the id or the parse tree of a sentence does that is in three pairs."""
    if not profile.holds_only_words or profile.present < FEWEST_TO_JUDGE:
        return False
    if profile.distinct_share < 0.25 or likely_kind(profile, is_target=False) is not CategoryColumn:
        return False
    return is_named_like_id(name) or not word_counts(profile.first_examples(FEWEST_TO_JUDGE)).any()


def lacked_by(table: TableFile, names: Sequence[str]) -> list[str]:
    present = set(map(loosely, table.readable_names))
    return [name for name in names if loosely(name) not in present]
