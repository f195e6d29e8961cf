"""Chooses the sheets of a workbook that hold the data, and opens them as tables."""

import logging
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

import numpy as np

from feedline.config.schema import Auto, DatasetConfig
from feedline.data.formats.tables.column_names import find_optional_column, loosely
from feedline.data.formats.tables.columns import saved
from feedline.data.formats.tables.columns.mixed.choice import reads_mixed_samples
from feedline.data.formats.tables.table_file import TableFile
from feedline.data.formats.tables.text.pieces import TextFile
from feedline.data.formats.tables.text.table import known_names
from feedline.data.formats.tables.typed.workbook.file import open_workbook
from feedline.data.formats.tables.typed.workbook.header import Layout
from feedline.data.formats.tables.typed.workbook.region import Region, find_region
from feedline.data.formats.tables.typed.workbook.table import SheetTable, names_of
from feedline.errors import FeedlineError, counted, listing, suggestion
from feedline.files.names.parts import PARTS, part_in

log = logging.getLogger(__name__)
_ABOUT_THE_DATA = re.compile(
    r"(?i)\b(notes?|read ?me|about|info(rmation)?|cover|contents|legend|instructions?|meta ?data"
    r"|dictionary|code ?book|descriptions?|variables|sources?|licen[sc]e|summary|pivot)\b"
)
#: A sheet with this many times the cells of any other is the data, unless they have like columns.
_TIMES_AS_LARGE = 4
#: With so many rows, a sheet may be the data even beside a much larger one.
_ROWS_OF_A_DATA_SET = 100


class Sheets:
    """The tables of one workbook. A sheet is loaded only if it is named, or has to be judged."""

    def __init__(
        self, path: Path, config: DatasetConfig, header: Auto | bool, skip_rows: Auto | int
    ) -> None:
        self._path, self._config = path, config
        self._workbook = open_workbook(path, config)
        file = TextFile(
            path,
            config.encoding,
            config.max_record_bytes,
            allows_stray_quotes=reads_mixed_samples(config),
        )
        self._layout = Layout(header, skip_rows, tuple(known_names(config)), file)
        self._regions: dict[str, Region | None] = {}

    def named(self, setting: str) -> list[TableFile]:
        """By name, else by position from 0. No name can have a *, so that makes a pattern."""
        names = self._workbook.names
        if "*" in setting:
            matches = [name for name in self._shown() if fnmatchcase(name, setting)]
            sheets = list(filter(self._region, matches))
        else:
            sheets = list(filter(None, [find_optional_column(setting, names)]))
        if not sheets:
            raise FeedlineError(
                f"dataset.sheet={setting} matches no sheet of {self._path}."
                f"{suggestion(setting, names)} There are {listing(names, 30)}."
            )
        kind = "Sheet" if len(sheets) == 1 else "Sheets"
        return [
            self._table(sheet, f"{kind} {listing(sheets)} (dataset.sheet).") for sheet in sheets
        ]

    def by_part(self) -> dict[str, list[TableFile]]:
        """The sheets that are named for training and for a held-out part, if there are both."""
        parts = self._parts()
        if not parts:
            return {}
        summary = "; ".join(f"{part}: {listing(sheets, 3)}" for part, sheets in parts.items())
        log.info(f"Parts, by the names of the sheets: {summary}")
        used = [sheet for sheets in parts.values() for sheet in sheets]
        return {
            part: [self._table(sheet, self._say_chosen(sheet, used)) for sheet in sheets]
            for part, sheets in parts.items()
        }

    def likeliest(self, part: str = "train") -> SheetTable:
        """`part` is that for which the user has given this file."""
        sheets = [sheet for sheet in self._shown() if self._region(sheet)]
        sheets = sheets or list(filter(self._region, self._workbook.names))
        if not sheets:
            raise FeedlineError(
                f"{self._path} holds no rows. Its sheets are {listing(self._workbook.names)}."
            )
        for narrow in (self._with_known_columns, partial(self._of_part, part), self._with_data):
            if len(sheets) > 1:
                sheets = narrow(sheets) or sheets
        if len(sheets) > 1:
            sizes = [f"{sheet} ({counted(len(self._body(sheet)), 'row')})" for sheet in sheets]
            raise FeedlineError(
                f"{self._path} has tables on several sheets: {listing(sizes)}. Name one: "
                f"dataset=excel 'dataset.sheet={sheets[0]}'. A pattern such as 'dataset.sheet=*' "
                "reads several as one table."
            )
        return self._table(sheets[0], self._say_chosen(sheets[0], sheets))

    def _shown(self) -> list[str]:
        return [name for name in self._workbook.names if name not in self._workbook.hidden]

    def _region(self, sheet: str) -> Region | None:
        if sheet not in self._regions:
            region = find_region(self._workbook.grid(sheet), self._layout)
            self._regions[sheet] = region if region and len(region.body.columns) else None
        return self._regions[sheet]

    def _filled_region(self, sheet: str) -> Region:
        if region := self._region(sheet):
            return region
        raise FeedlineError(
            f"{self._path}, sheet {sheet} holds no rows. The sheets are "
            f"{listing(self._workbook.names, 30)}."
        )

    def _body(self, sheet: str) -> np.ndarray:
        return self._filled_region(sheet).body.cells

    def _names(self, sheet: str) -> set[str]:
        return set(map(loosely, names_of(self._filled_region(sheet))))

    def _table(self, sheet: str, choice: str) -> SheetTable:
        region = self._filled_region(sheet)
        table = SheetTable(self._path, sheet, region, self._config, choice)
        for warning in region.warnings:
            self._workbook.warn_once(sheet, warning)
        return table

    def _say_chosen(self, sheet: str, used: Sequence[str]) -> str:
        others = [
            name
            for name in self._workbook.names
            if name not in used and self._regions.get(name, True) is not None
        ]
        not_read = f"; not read: {listing(others, 6)}" if others else ""
        return f"Sheet {sheet}{not_read} (dataset.sheet)."

    def _parts(self) -> dict[str, list[str]]:
        """As with files, a sheet whose name says nothing is trained on if no other is."""
        sheets = [sheet for sheet in self._shown() if self._region(sheet)]
        parts = {part: [sheet for sheet in sheets if part_in(sheet) == part] for part in PARTS}
        held_out = [*parts["val"], *parts["test"]]
        if not held_out:
            return {}
        if not parts["train"]:
            # A sheet such as Test results has other columns than the data, and is no part.
            names = self._names(held_out[0])
            alike = [one for one in sheets if one not in held_out and names <= self._names(one)]
            parts["train"] = alike if len(alike) == 1 else []
        return {part: named for part, named in parts.items() if named} if parts["train"] else {}

    def _with_known_columns(self, sheets: list[str]) -> list[str]:
        """Those that have the columns that the user names, or a trained run's inputs."""
        config, wanted = self._config, self._layout.known_names
        if saved.is_of_a_table(config.inferred):
            columns = saved.read_columns(config.inferred)
            wanted = tuple(one.name for one in columns if config.has_target or not one.is_target)
        return [sheet for sheet in sheets if set(map(loosely, wanted)) <= self._names(sheet)]

    def _of_part(self, wanted: str, sheets: list[str]) -> list[str]:
        """A trained run is given the workbook for the rows that it has not learnt from."""
        parts = self._parts()
        for part in (wanted,) if self._config.inferred is None else ("test", "val"):
            if named := [sheet for sheet in sheets if sheet in parts.get(part, ())]:
                return named
        return []

    def _with_data(self, sheets: list[str]) -> list[str]:
        """Without notes, lists of codes and summaries."""
        sizes = {sheet: int(np.count_nonzero(self._body(sheet))) for sheet in sheets}
        largest = max(sheets, key=sizes.__getitem__)

        def is_rival(sheet: str) -> bool:
            names, its_names = self._names(largest), self._names(sheet)
            if 2 * len(names & its_names) > len(names) > 1 and sizes[sheet]:
                return True
            is_large = _TIMES_AS_LARGE * sizes[sheet] > sizes[largest]
            is_large |= len(self._body(sheet)) >= _ROWS_OF_A_DATA_SET
            return is_large and len(its_names) > 1 and not _ABOUT_THE_DATA.search(sheet)

        rivals = [sheet for sheet in sheets if sheet != largest and is_rival(sheet)]
        if rivals and (len(self._names(largest)) == 1 or _ABOUT_THE_DATA.search(largest)):
            return rivals
        return [sheet for sheet in sheets if sheet == largest or sheet in rivals]
