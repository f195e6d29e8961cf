"""What the profiles of single columns cannot show: how rows pair up, and what a test file has."""

import re
from collections.abc import Callable, Iterable, Sequence

import pyarrow as pa

from feedline.config.schema import DatasetConfig
from feedline.data.formats.tables.column_names import loosely
from feedline.data.formats.tables.columns.mixed.giveaways import find_giveaways
from feedline.data.formats.tables.opening import open_table
from feedline.data.formats.tables.table_file import TableFile
from feedline.errors import FeedlineError
from feedline.files.local import is_file

#: Gives the training rows' cells of these columns, in pieces.
ReadColumns = Callable[[list[str]], Iterable[dict[str, pa.Array]]]
#: Of a wide table, such as one with an embedding, only the columns at its ends are compared.
_COLUMNS_AT_EACH_END = 50
_SAYS_TRAIN = re.compile(r"(?<![a-z])train(ing)?(?![a-z])")


class OtherRows:
    """It reads nothing until it is asked, which a table without text or images never does."""

    def __init__(
        self,
        table: TableFile,
        read: ReadColumns,
        targets: Sequence[str],
        test: TableFile | None,
        config: DatasetConfig,
    ) -> None:
        self._table, self._read, self._targets = table, read, targets
        self._test, self._config = test, config
        #: Whether `useless` met a column with a name for each of the target's values.
        self.name_the_classes = False

    def useless(self, texts_and_images: list[str], others: list[str]) -> dict[str, str]:
        """The inputs that repeat the label or that the test file lacks, each with the reason."""
        reasons: dict[str, str] = {}
        if len(self._targets) == 1:
            (target,) = self._targets
            ends = [*others[:_COLUMNS_AT_EACH_END], *others[-_COLUMNS_AT_EACH_END:]]
            compared = list(dict.fromkeys(ends))
            giveaways = find_giveaways(self._read([target, *compared]), target, compared)
            reasons, self.name_the_classes = giveaways.reasons, bool(giveaways.class_names)
        test = self._test or self._test_beside()
        lacking = lacked_by(test, [*texts_and_images, *others]) if test and test.has_names else []
        # A file that has none of the texts and images holds something else.
        if test and not set(texts_and_images) <= set(lacking):
            for name in lacking:
                reasons.setdefault(name, f"not in {test.path.name}")
        return reasons

    def _test_beside(self) -> TableFile | None:
        """The test.json beside a train.json. The run is not scored on it, but will predict it."""
        path = self._table.path
        beside = path.with_name(_SAYS_TRAIN.sub("test", path.name))
        if beside == path or not is_file(beside):
            return None
        try:
            return open_table(beside, self._config)
        except FeedlineError:
            return None  # The user has not named this file, so it must not stop the run.


def lacked_by(table: TableFile, names: Sequence[str]) -> list[str]:
    present = set(map(loosely, table.readable_names))
    return [name for name in names if loosely(name) not in present]
