"""The columns that all files of a table share: inferred from the data, or saved with a run."""

from collections.abc import Sequence
from dataclasses import replace

from feedline.config.schema import DatasetConfig
from feedline.data.formats.tables.column_names import dropped_columns, find_column, find_targets
from feedline.data.formats.tables.columns import saved
from feedline.data.formats.tables.columns.kinds import Column
from feedline.data.formats.tables.columns.profile import Profile
from feedline.data.formats.tables.columns.spelling import NeedsAllRows
from feedline.data.formats.tables.infer_types import TableHints, infer_columns, respell
from feedline.data.formats.tables.table_file import TableFile, unparsed_cells
from feedline.data.targets.label_forms import LabelForm, label_form
from feedline.errors import FeedlineError, listing


def table_schema(tables: Sequence[TableFile], config: DatasetConfig, hints: TableHints) -> "Schema":
    """The schema of the training files."""
    first = tables[0]
    if len(first.names) > config.max_columns:
        raise FeedlineError(
            f"{first.path} has {len(first.names):,} columns, more than "
            f"dataset.max_columns={config.max_columns}. Check dataset.delimiter, or raise it."
        )
    if config.inferred is None:
        return _InferredSchema(tables, config, hints)
    return _SavedSchema(tables, config, hints)


class Schema:
    #: The columns that are used.
    columns: list[Column]
    notes: list[str]
    #: False while the columns rest on the first rows alone, so that a later row may overturn them.
    is_final: bool

    def __init__(self, all_names: Sequence[str], targets: list[str]) -> None:
        """`all_names` are those of the training file, used or not."""
        self._all_names = list(all_names)
        self._targets = targets

    def revise(self, tables: Sequence[TableFile]) -> None:
        """Decide the columns again, from all rows of these tables."""
        raise NotImplementedError

    def inferred(self) -> saved.Inferred:
        return saved.write_inferred(self._all_names, self.columns)

    def lacks_target(self, table: TableFile) -> bool:
        return bool(self._targets) and self._targets[0] not in table.names

    def names_in(self, table: TableFile) -> dict[str, str]:
        """What this table calls each column that is used. It must have them all."""
        return self._match_names(table, [column.name for column in self.columns])

    def _match_names(self, table: TableFile, wanted: list[str]) -> dict[str, str]:
        lookup = self._lookup_by_position(table) or _lookup_by_name(table)
        lacking = [name for name in wanted if name not in lookup and name.casefold() not in lookup]
        if lacking:
            raise FeedlineError(
                f"{table.path} has no column {listing(lacking)}. It has {listing(table.names, 30)}."
            )
        return {name: lookup.get(name) or lookup[name.casefold()] for name in wanted}

    def _lookup_by_position(self, table: TableFile) -> dict[str, str] | None:
        """For a table without a header that has the training file's columns, or its inputs."""
        if table.has_names:
            return None
        names = self._all_names
        if len(table.names) == len(names) - len(self._targets):
            names = [name for name in names if name not in self._targets]
        if len(table.names) != len(names):
            return None
        return dict(zip(names, table.names, strict=True))

    def _profile(
        self, tables: Sequence[TableFile], names: list[str], hints: TableHints, *, all_rows: bool
    ) -> dict[str, Profile]:
        """Of all rows, or else of the first piece that has any."""
        profiles = {name: Profile(hints.missing) for name in names}
        for table in tables:
            name_in_table = self._match_names(table, names)
            for cells in unparsed_cells(table, list(name_in_table.values())):
                for name, profile in profiles.items():
                    profile.add(cells.columns[name_in_table[name]])
                if cells.count and not all_rows:
                    return profiles
        return profiles


class _SavedSchema(Schema):
    """A trained run's columns, to be found by name in new files."""

    def __init__(
        self, tables: Sequence[TableFile], config: DatasetConfig, hints: TableHints
    ) -> None:
        columns = saved.read_columns(config.inferred)
        targets = [column.name for column in columns if column.is_target]
        super().__init__(saved.read_names(config.inferred), targets)
        if not config.has_target:
            columns = [column for column in columns if not column.is_target]
        profiles = self._profile(tables, [column.name for column in columns], hints, all_rows=False)
        self.columns = [respell(column, profiles, hints, tables[0].delimiter) for column in columns]
        self.notes = []
        self.is_final = True


class _InferredSchema(Schema):
    """Columns that are decided from the first rows, and from all where those are not enough."""

    def __init__(
        self, tables: Sequence[TableFile], config: DatasetConfig, hints: TableHints
    ) -> None:
        all_names = tables[0].names
        self._names, targets = _choose_columns(all_names, config)
        super().__init__(all_names, targets)
        self._hints = _with_exact_names(hints, all_names, targets, config)
        self._delimiter = tables[0].delimiter
        self._has_windows = bool(config.window)
        self.is_final = False
        try:
            self.columns, self.notes = self._infer(tables, all_rows=False)
        except NeedsAllRows:
            self.revise(tables)

    def revise(self, tables: Sequence[TableFile]) -> None:
        self.columns, self.notes = self._infer(tables, all_rows=True)
        self.is_final = True

    def _infer(
        self, tables: Sequence[TableFile], *, all_rows: bool
    ) -> tuple[list[Column], list[str]]:
        profiles = self._profile(tables, self._names, self._hints, all_rows=all_rows)
        for name, profile in profiles.items():
            if self._has_windows and profile.is_newest_first:
                raise FeedlineError(
                    f"{name} runs from new to old, so windows would forecast the past. "
                    "Sort the rows with the oldest first."
                )
        return infer_columns(profiles, self._targets, self._hints, self._delimiter)


def _choose_columns(all_names: list[str], config: DatasetConfig) -> tuple[list[str], list[str]]:
    """The names that are not dropped, and the targets among them: by default the last."""
    dropped = dropped_columns(all_names, config, keeps_time=True)
    names = [name for name in all_names if name not in dropped]
    targets = find_targets(config.target, all_names, default=(names or all_names)[-1])
    for target in targets:
        if target in dropped:
            raise FeedlineError(
                f"{target} is the target, and is in dataset.drop or split.group too."
            )
    return names, targets


def _with_exact_names(
    hints: TableHints, names: list[str], targets: list[str], config: DatasetConfig
) -> TableHints:
    """The hints, with each column under the name that the table has for it."""
    categorical = list(hints.categorical)
    if label_form(config) is LabelForm.LABEL_LIST and len(targets) == 1:
        # In a list of labels, 1,5 is two labels and not a number.
        categorical += targets
    return replace(
        hints,
        numeric=[find_column(name, names, "dataset.numeric") for name in hints.numeric],
        categorical=[find_column(name, names, "dataset.categorical") for name in categorical],
    )


def _lookup_by_name(table: TableFile) -> dict[str, str]:
    """Each name, under itself and in lower case. An exact match wins."""
    lookup = {name.casefold(): name for name in table.names}
    return lookup | {name: name for name in table.names}
