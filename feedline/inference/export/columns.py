"""A run's table and its windows, as the JSON file describes them."""

from collections.abc import Sequence
from typing import Any

from feedline.data.fields.extras import ExportedInput
from feedline.data.formats.tables.cells import MISSING
from feedline.data.formats.tables.column_names import find_optional_column
from feedline.data.formats.tables.columns import saved
from feedline.data.formats.tables.columns.kinds import (
    WITHOUT_ZEROS,
    CategoryColumn,
    Column,
    DateColumn,
    ImageColumn,
    NumberColumn,
    TextColumn,
)
from feedline.data.formats.tables.text.delimiter import named_delimiter
from feedline.data.targets.stored import parse_number
from feedline.inference.trained_run import TrainedRun

About = dict[str, Any]


class NoScript(Exception):
    """No script could equal `predict` for this run. The message is the reason, after "since"."""


def about_table(run: TrainedRun, inputs: Sequence[ExportedInput]) -> About | None:
    """How to read a CSV file. None for a run on one image that no table has listed."""
    inferred, dataset = run.saved.inferred, run.config.dataset
    wanted = {name for spec in run.spec.inputs for name in spec.column_names}
    if saved.is_of_a_table(inferred):
        names, columns = saved.read_names(inferred), saved.read_columns(inferred)
    elif len(inputs) == 1 and inputs[0].decodes_files:
        return None
    else:
        # Another format has given the fields, and a CSV file may have them under the same names.
        columns = list(dict.fromkeys(column for one in inputs for column in _columns_of(one)))
        names = [column.name for column in columns]
    options = dataset.options
    delimiter, header, skip_rows = (
        options.get(key) for key in ("delimiter", "header", "skip_rows")
    )
    has_delimiter = dataset.format == "csv" and delimiter not in (None, "auto")
    used = [column for column in columns if not column.is_target or column.name in wanted]
    return {
        "names": names,
        "targets": [column.name for column in columns if column.is_target],
        "encoding": dataset.encoding,
        "delimiter": named_delimiter(str(delimiter)) if has_delimiter else None,
        "header": header if isinstance(header, bool) else None,
        "skip_rows": max(skip_rows, 0) if isinstance(skip_rows, int) else 0,
        "missing": sorted(MISSING),
        "columns": list(map(about_column, used)),
    }


def _columns_of(exported: ExportedInput) -> list[Column]:
    spec = exported.spec
    if spec.has_columns:
        return [*map(NumberColumn, spec.numbers), *map(CategoryColumn, dict(spec.categories))]
    return [TextColumn(spec.field) if exported.takes_text else ImageColumn(spec.field)]


def about_column(column: Column) -> About:
    about: About = {
        "name": column.name,
        "kind": column.kind,
        "gives": [field.name for field in column.fields()],
        "missing": list(column.missing),
    }
    if isinstance(column, NumberColumn):
        # Among plain numbers, -999 stands for -999.0 too.
        numbers = map(parse_number, column.missing if column.is_plain_number else ())
        return about | {
            "decimal": "point" if column.is_plain_number else "comma",
            "missing_numbers": [number for number in numbers if number is not None],
        }
    if isinstance(column, CategoryColumn):
        return about | {"drops_point_zero": column.form == WITHOUT_ZEROS}
    if isinstance(column, DateColumn):
        about["format"] = column.form
    if isinstance(column, ImageColumn | TextColumn):
        return about
    return about | {"has_time": column.has_time}


def about_windows(run: TrainedRun, table: About) -> tuple[About, About]:
    """The table, with the columns that only the windows need, and the windows."""
    dataset, forecast = run.config.dataset, run.spec.forecast
    columns = {column["name"]: column for column in table["columns"]}
    series = None
    if not dataset.reads_as_version_1:
        series = find_optional_column(dataset.series, table["names"]) or dataset.series
    if series and series not in columns:
        columns[series] = about_column(CategoryColumn(series))
    windows: About = {
        "length": dataset.window,
        "horizon": dataset.horizon,
        "series": series,
        "series_at": list(columns).index(series) if series else None,
        "times": _times(run, columns),
    }
    if dataset.steps:
        if forecast is None:
            raise NoScript("the run has no record of its forecast")
        _check_time_is_known(forecast.spacing, windows["times"], columns)
        unnamed = table["targets"][0] if len(table["targets"]) == 1 else "all"
        windows |= {
            "spacing": forecast.spacing,
            "default_series": "<blank>" if series else unnamed,
            "target_columns": forecast.target_columns,
            "known_columns": forecast.known_columns,
        }
    return table | {"columns": list(columns.values())}, windows


def _times(run: TrainedRun, columns: dict[str, About]) -> list[str]:
    """The numbers that may be the time, of which one must rise. A forecast knows which it is."""
    asked, forecast, (spec,) = run.config.split.time, run.spec.forecast, run.spec.inputs
    if asked == "none" or run.config.dataset.reads_as_version_1:
        return []
    if name := find_optional_column(asked, list(columns)):
        if columns[name]["kind"] != CategoryColumn.kind:
            return columns[name]["gives"][:1]
        raise NoScript(f"the time, {name}, is read as a category")
    if asked:
        raise NoScript(f"the time, {asked}, is no column of the model's")
    if forecast:
        series = find_optional_column(run.config.dataset.series, list(columns))
        marked = {spec.column_names[at] for at in forecast.identifying_columns} - {series}
        return [
            column["gives"][0]
            for column in columns.values()
            if column["gives"][0] in marked and column["kind"] != CategoryColumn.kind
        ]
    return [column["gives"][0] for column in columns.values() if column["kind"] == DateColumn.kind]


def _check_time_is_known(
    spacing: tuple[str, float] | None, times: list[str], columns: dict[str, About]
) -> None:
    """Each step of a forecast gets its time, which must come from one column that is an input."""
    if spacing is None:
        if times:
            raise NoScript("the rows were not evenly spaced in time")
        return
    kinds = [column["kind"] for column in columns.values() if column["gives"][0] in times]
    if kinds != [NumberColumn.kind if spacing[0] == "number" else DateColumn.kind]:
        raise NoScript("the time is not one column of dates or numbers among the model's inputs")
