"""`feedline predict`: a row of predictions for each input."""

import csv
import io
from pathlib import Path

from feedline.commands.arguments import output_path, parse_options
from feedline.data.targets.numbers import needs_float64
from feedline.errors import FeedlineError, counted
from feedline.files.spreadsheets import as_cell
from feedline.files.writing import replacing
from feedline.inference.trained_run import TrainedRun
from feedline.runtime.terminal import log

_HEADER_STARTS = (b"id,prediction", b"series,step,time,prediction")
_FLOAT32_DIGITS, _FLOAT64_DIGITS = 8, 17


def run(arguments: list[str]) -> int:
    values, overrides = parse_options(arguments, ["run", "input"], ["output"])
    trained = TrainedRun(values["run"], overrides=overrides)
    source = Path(values["input"]).expanduser()
    task = trained.plain_task()
    files = task.prediction_files(
        Path(values.get("output", "predictions.csv")).expanduser(), source
    )
    key_columns, columns = trained.prediction_columns(overrides)
    table = output_path(str(files.table))
    _check_may_be_replaced(table, source)
    digits = _FLOAT64_DIGITS if needs_float64(*trained.saved.target_scale) else _FLOAT32_DIGITS
    count = 0
    with replacing(table) as file:
        text = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="", write_through=True)
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow([*key_columns, *columns])
        for keys, cells in trained.predictions(values["input"], overrides):
            written = [None] * len(columns) if cells is None else files.write(keys[0], cells)
            # A time keeps all its digits.
            writer.writerow([*map(as_cell, keys), *(_cell(value, digits) for value in written)])
            count += 1
        text.detach()
    log.info(f"Wrote {counted(count, 'prediction')} to {files.describe()}")
    return 0


def _check_may_be_replaced(table: Path, source: Path) -> None:
    if not table.is_file():
        return
    if source.exists() and table.samefile(source):
        raise FeedlineError(f"output={table} is the input. Name another file.")
    with table.open("rb") as file:
        start = file.read(max(map(len, _HEADER_STARTS)))
    if start and not start.startswith(_HEADER_STARTS):
        raise FeedlineError(
            f"{table} exists, and holds something other than predictions. Name another file."
        )


def _cell(value: object, digits: int) -> object:
    return f"{value:.{digits}g}" if isinstance(value, float) else as_cell(value)
