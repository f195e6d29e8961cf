"""lr_find.png and lr_find.csv: the loss at each rate of a range test."""

from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path

import numpy as np
from PIL import ImageOps

from feedline.files.spreadsheets import write_rows
from feedline.files.writing import replacing
from feedline.reporting.cards import chart_card
from feedline.tasks.review import GREY, Chart, Series

_MARGIN = 16


def write_range_test(
    folder: Path,
    rates: Sequence[float],
    losses: Sequence[float],
    smoothed: Sequence[float],
    chosen: float,
    is_found: bool,
) -> Path:
    """Gives the plot's path. `smoothed` lacks a last loss that is not finite."""
    rows = map(list, zip_longest(rates, losses, smoothed))
    write_rows(folder / "lr_find.csv", [["lr", "loss", "smoothed_loss"], *rows])
    start, lowest = (smoothed[0], min(smoothed)) if smoothed else (1.0, 0.0)
    # A loss that has blown up is left out, or all else would look flat.
    highest = start + (max(start - lowest, 0.2 * abs(start)) or 1.0)

    def shown(values: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
        return np.array(rates[: len(values)]), np.where(np.less(values, highest), values, np.nan)

    choice = f"{'chosen' if is_found else 'used'}: {chosen:g}"
    series = [
        Series("each step", *shown(losses), style="dots", color=GREY),
        Series("smoothed", *shown(smoothed), color=0),
        Series(choice, np.array([chosen, chosen]), np.array([lowest, highest]), "dashed", color=1),
    ]
    title = "Range test" if is_found else "Range test: no clear fall"
    chart = Chart(title, series, "learning rate", "training loss", is_log_x=True)
    path = folder / "lr_find.png"
    with replacing(path) as file:
        ImageOps.expand(chart_card(chart), _MARGIN, "white").save(file, "PNG")
    return path
