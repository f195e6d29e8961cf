"""`feedline predict`: a row of predictions for each input."""

import csv
import io
from pathlib import Path

from feedline.commands.arguments import output_path, take
from feedline.errors import FeedlineError, counted
from feedline.files.writing import replacing
from feedline.inference.mask_files import MaskFolder
from feedline.inference.trained_run import TrainedRun
from feedline.runs.result import as_cell
from feedline.runtime.terminal import log


def run(arguments: list[str]) -> int:
    own, overrides = take(arguments, ["run", "input"], ["output"])
    trained, source = TrainedRun(own["run"]), Path(own["input"]).expanduser()
    named, masks = Path(own.get("output", "predictions.csv")).expanduser(), None
    if trained.spec.task == "segmentation":
        is_table = named.suffix.lower() == ".csv"
        masks = MaskFolder(named.with_name(f"{named.stem}_masks") if is_table else named, source)
        named = named if is_table else named / "predictions.csv"
        masks.check(has_table=named.is_file())
    output = output_path(str(named))
    if output.exists() and source.exists() and output.samefile(source):
        raise FeedlineError(f"output={output} is the input. Name another file.")
    if output.is_file() and output.stat().st_size and not _holds_predictions(output):
        raise FeedlineError(
            f"{output} exists, and holds something other than predictions. Name another file."
        )
    count = 0
    with replacing(output) as file:
        text = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="", write_through=True)
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(trained.columns())
        for name, *cells in trained.predictions(own["input"], overrides):
            if masks and cells[0] is not None:
                cells = [str(masks.write(name, cells[0], trained.spec.mask_values))]
            writer.writerow(map(_cell, [name, *cells]))
            count += 1
        text.detach()
    log.info(
        f"Wrote {counted(count, 'prediction')} to {output}"
        + (f", masks to {masks.folder}" if masks else "")
    )
    return 0


def _cell(value: object) -> object:
    return f"{value:.8g}" if isinstance(value, float) else as_cell(value)


def _holds_predictions(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(13) == b"id,prediction"
