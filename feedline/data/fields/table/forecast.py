"""A table's windows for `dataset.steps`: the past of all columns, then the known ones' future."""

from dataclasses import replace

import numpy as np
from torch import Tensor

from feedline.data.columns.rows import Column, Locate, Rows
from feedline.data.fields.base import ModelInput, State
from feedline.data.fields.explained import Cell, ExplainContext, ExplainedInput
from feedline.data.fields.extras import AuditContext, FieldAudit
from feedline.data.fields.table.codebook import NUMBERS
from feedline.data.fields.table.explained import ExplainedTable, number_cell
from feedline.data.spec import ForecastSpec, InputSpec, TargetScale
from feedline.errors import FeedlineError, counted, listing

#: Where rows hold the targets of each window, as float64.
PAST_TARGETS = "past targets"
#: A batch has about this many forecasts of one target, once there are enough to fill many.
_FORECASTS_IN_A_BATCH = 512
_FEWEST_BATCHES = 200
_SMALLEST_BATCH = 32


class ForecastInput(ModelInput):
    is_uniform = True

    def __init__(self, table: ModelInput, forecast: ForecastSpec, scale: TargetScale) -> None:
        """The past targets get the units of `scale`, in which the model must give the future."""
        mean, std = list(table.state["mean"]), list(table.state["std"])
        for at, column in enumerate(forecast.target_columns):
            mean[column], std[column] = scale[0][at], scale[1][at]
        width = table.spec.shape[-1]
        spec = replace(table.spec, shape=(forecast.window + forecast.future_rows, width))
        super().__init__(table.column, spec, table.state | {"mean": mean, "std": std})
        self._table, self._forecast = table, forecast
        self._mean, self._std = np.array(scale)
        self._unknown = np.setdiff1d(np.arange(width), forecast.known_columns)
        self._known_names = [spec.column_names[column] for column in forecast.known_columns]

    def assemble(self, rows: Rows, seed: int | None, locate: Locate) -> np.ndarray:
        values, window = self._table.assemble(rows, seed, locate), self._forecast.window
        # The table keeps float32 distances from one origin, which a small series does not survive.
        past = (rows.columns[PAST_TARGETS] - self._mean) / self._std
        first, last = self._forecast.target_columns[0], self._forecast.target_columns[-1]
        values[:, :window, first : last + 1] = np.where(np.isnan(past), 0, past)
        values[:, window:, self._unknown] = 0
        return values

    def describe(self) -> list[tuple[str, str]]:
        forecast = self._forecast
        facts = [
            f"{counted(len(forecast.rows_ahead), 'step')} from {counted(forecast.window, 'row')}"
        ]
        season = f"a season of {forecast.season}" if forecast.season > 1 else "no season"
        facts.append(f"{season} (dataset.season)")
        if forecast.known_columns:
            facts.append(f"known in advance: {listing(self._known_names, 8)}")
        about_columns = [line for line in self._table.describe() if line[0] != "Windows"]
        return [*about_columns, ("Forecast", ", ".join(facts))]

    def default_batch_size(self, samples: int) -> int:
        wanted = min(
            _FORECASTS_IN_A_BATCH // len(self._forecast.target_columns), samples // _FEWEST_BATCHES
        )
        return 1 << max(wanted, _SMALLEST_BATCH).bit_length() - 1

    def check_future(self, rows: Rows) -> None:
        """Refuse to forecast with a blank in a known number, unless its past has blanks too."""
        is_blank, window = np.isnan(rows.columns[NUMBERS]), self._forecast.window
        is_forgotten = (is_blank[:, window:].any(1) & ~is_blank[:, :window].any(1)).any(0)
        names = np.array(self.spec.numbers)[is_forgotten]
        if forgotten := [name for name in self._known_names if name in names]:
            raise FeedlineError(
                f"The run needs the future of {listing(forgotten)} (dataset.known), and there are "
                "blanks in the rows after a series' last target. Fill them in."
            )

    def check_new_data(self, trained: InputSpec | None) -> None:
        self._table.check_new_data(trained)

    def differences_from(self, state: State) -> list[str]:
        return self._table.differences_from(state)

    def content(self, rows: Rows) -> list[Column]:
        """Two equal rows of a series are no duplicate samples."""
        return []

    def audit(self, context: AuditContext) -> FieldAudit | None:
        past_only = frozenset(self.spec.column_names) - set(self._known_names)
        return self._table.audit(replace(context, past_only=past_only))

    def explained(self, context: ExplainContext) -> ExplainedInput:
        table = self._table.explained(context)
        assert isinstance(table, ExplainedTable)
        return _ExplainedForecast(table, self._forecast)


class _ExplainedForecast(ExplainedInput):
    """A known column shows its value at the first step, and any other the window's last."""

    has_columns = True

    def __init__(self, table: ExplainedTable, forecast: ForecastSpec) -> None:
        super().__init__(table.spec)
        self.names, self.columns = table.names, table.columns
        self._table, self._forecast = table, forecast

    def cells(self, row: Rows, sample: Tensor, columns: list[int]) -> list[Cell]:
        return [self._cell(row, column) for column in columns]

    def _cell(self, row: Rows, column: int) -> Cell:
        forecast, place = self._forecast, self.columns.index(column)
        if place in forecast.target_columns:
            target = forecast.target_columns.index(place)
            return number_cell(float(row.columns[PAST_TARGETS][0, -1, target]))
        ahead = forecast.horizon if place in forecast.known_columns else 0
        return self._table.cell(row, column, forecast.window - 1 + ahead)
