"""`feedline predict`: a row of predictions for each input."""

import csv
import io
from pathlib import Path

from feedline.commands.arguments import output_path, take
from feedline.errors import FeedlineError, counted
from feedline.files import replacing
from feedline.reporting.console import log
from feedline.reporting.result import as_cell
from feedline.serving.trained import TrainedRun


def run(arguments: list[str]) -> int:
    own, overrides = take(arguments, ["run", "input"], ["output"])
    output, source = (
        output_path(own.get("output", "predictions.csv")),
        Path(own["input"]).expanduser(),
    )
    if output.exists() and source.exists() and output.samefile(source):
        raise FeedlineError(f"output={output} is the input. Name another file.")
    if output.is_file() and output.stat().st_size and not _holds_predictions(output):
        raise FeedlineError(
            f"{output} exists, and holds something other than predictions. Name another file."
        )
    trained, count = TrainedRun(own["run"]), 0
    with replacing(output) as file:
        text = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="", write_through=True)
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(trained.columns())
        for some in trained.predictions(own["input"], overrides):
            writer.writerows(map(_cell, row) for row in trained.rows(some))
            count += len(some.ids)
        text.detach()
    log.info(f"Wrote {counted(count, 'prediction')} to {output}")
    return 0


def _cell(value: object) -> object:
    return f"{value:.8g}" if isinstance(value, float) else as_cell(value)


def _holds_predictions(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(13) == b"id,prediction"
