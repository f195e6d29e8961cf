"""The columns of a table that may be its time, for windows to follow."""

import re
from collections.abc import Mapping

from feedline.data.formats.tables.columns.evidence import likely_kind
from feedline.data.formats.tables.columns.kinds import ClockColumn, Column, NumberColumn
from feedline.data.formats.tables.columns.profile import Profile
from feedline.data.formats.tables.table_file import TableFile, unparsed_cells
from feedline.data.source import TimeColumn

_TIME_NAME = re.compile(
    r"(?i)(.*[\W_])?(time.?stamp|date.?time|time|date|unix|epoch|ts|ds|t|year)([\W_](s|ms|us|ns|utc))?"
)
_WITHIN_A_DAY = re.compile(r"(?i)(.*[\W_])?(time|hours?|hr|h|minutes?|min|period|slot|interval)")
_WITHIN_A_YEAR = re.compile(r"(?i)(.*[\W_])?(quarter|month|mnth|week|day|period)")


def time_columns(table: TableFile, used: Mapping[str, Column]) -> list[TimeColumn]:
    """Dates, with an index first, or else numbers that are named like a time.

    `used` has the columns of the schema, by the table's names for them. A dropped one counts too.
    """
    kinds = {name: type(column) for name, column in used.items() if not column.is_target}
    unused = [name for name in table.readable_names if name not in used]
    if unused and (cells := next(unparsed_cells(table, unused), None)):
        for name in unused:
            profile = Profile(())
            profile.add(cells.columns[name])
            kinds[name] = likely_kind(profile, is_target=False)
    names = [name for name in (*table.declared.index, *table.names) if name in kinds]
    if dates := [name for name in names if kinds[name].holds_dates]:
        has_clock = any(
            kinds[name] is ClockColumn or _WITHIN_A_DAY.fullmatch(name)
            for name in names
            if name not in dates
        )
        return [TimeColumn(name, is_moment=True, is_coarse=has_clock) for name in dates]
    has_month = any(map(_WITHIN_A_YEAR.fullmatch, names))
    columns = []
    for name in names:
        if kinds[name] is NumberColumn and _TIME_NAME.fullmatch(name):
            is_year = name.casefold() == "year"
            columns.append(TimeColumn(name, is_moment=is_year, is_coarse=is_year and has_month))
    return columns
