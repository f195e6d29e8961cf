"""A detector's review: its curves, its confusions, and its misses and false finds."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from feedline.data.loading.data import Data
from feedline.tasks.detection.review import pictures
from feedline.tasks.detection.review.sizes import SIZE_RANGES, ranges_of, sizes_of
from feedline.tasks.detection.scoring.average_precision import RECALLS, Precisions
from feedline.tasks.detection.scoring.finds import Finds, Tally, rates_by_threshold
from feedline.tasks.review import (
    GREY,
    Chart,
    Charts,
    Confusion,
    Exhibit,
    Sample,
    Samples,
    Series,
    Table,
)
from feedline.tasks.review.classes import classes_to_show, confusion, counts_text
from feedline.tasks.review.samples import worst_samples
from feedline.tasks.scoring.evaluator import Evaluation

_CLASSES_IN_A_CHART, _MOST_CLASSES_CHARTED = 4, 20
_MOST_POINTS = 200
_MOST_IMAGES = 6
_COUNTS = ["recall", "precision", "boxes", "missed", "false"]


def review(
    finds: Finds,
    precisions: Precisions,
    threshold: float,
    names: Sequence[str],
    evaluation: Evaluation,
    data: Data,
) -> Iterator[tuple[str, Exhibit]]:
    by_class = finds.by_class(len(names))
    if precisions.by_class:
        charts = [*_curves(precisions, by_class, names), *_by_threshold(finds, threshold)]
        note = "A find is right if it has an IoU of at least 0.5 with a true box of its class."
        yield "val/precision_recall", Charts("Precision and recall", charts, note)
    if not (by_class.boxes.any() or by_class.false.any()):
        return
    yield "val/confusion", _confusion(finds, precisions, names)
    yield "val/mistakes_by_class", _table_by_class(by_class, names)
    yield "val/mistakes_by_size", _table_by_size(finds)
    yield from _worst_images(finds, names, evaluation, data)


def _curves(precisions: Precisions, tally: Tally, names: Sequence[str]) -> Iterator[Chart]:
    curves = {label: of_class[0] for label, of_class in precisions.by_class.items()}
    weakest = sorted(curves, key=lambda label: curves[label].mean())[:_MOST_CLASSES_CHARTED]
    charts = math.ceil(len(weakest) / _CLASSES_IN_A_CHART)
    for ranks in np.array_split(np.arange(len(weakest)), charts):
        series, start = [], int(ranks[0])
        for label in weakest[start : start + len(ranks)]:
            recall, precision = tally.recall(label), tally.precision(label)
            mark = None if recall is None or precision is None else (recall, precision)
            title = f"{names[label]} ({curves[label].mean():.3f})"
            series.append(Series(title, RECALLS, curves[label], mark=mark))
        title = "Precision by recall"
        if len(curves) > _CLASSES_IN_A_CHART:
            title = f"Classes {start + 1} to {start + len(series)} of {len(curves)}, weakest first"
        note = "" if start else "In brackets, ap50. A ring marks what the run's threshold gives."
        yield Chart(title, series, "recall", "precision", note, shows_shares=True)


def _by_threshold(finds: Finds, threshold: float) -> Iterator[Chart]:
    rates = rates_by_threshold(finds.matches)
    if not len(rates.thresholds):
        return
    # Most scores are low, so the points are spread by score and not by rank.
    steps = np.linspace(rates.thresholds[0], rates.thresholds[-1], _MOST_POINTS)
    last_taken = np.searchsorted(-rates.thresholds, -np.append(steps, threshold), side="right") - 1
    kept, chosen = np.unique(last_taken[:-1].clip(min=0)), last_taken[-1]
    x, mark = rates.thresholds[kept], (threshold, rates.f1[chosen]) if chosen >= 0 else None
    series = [
        Series("precision", x, rates.precision[kept]),
        Series("recall", x, rates.recall[kept]),
        Series("F1", x, rates.f1[kept], "dashed", GREY, mark),
    ]
    note = "What another trainer.threshold would give, over the boxes of all classes."
    yield Chart("By threshold", series, "threshold", note=note, shows_shares=True)


def _confusion(finds: Finds, precisions: Precisions, names: Sequence[str]) -> Confusion:
    scores = torch.full((len(names),), torch.nan)
    for label, curves in precisions.by_class.items():
        scores[label] = float(curves.mean())
    background, weakest = len(names), classes_to_show(scores)
    true, found = map(torch.from_numpy, finds.confused_classes(background))
    matrix = confusion(true, found, [*names, "background"], [*weakest, background], "boxes")
    note = (
        "The number of boxes, shaded by their share of the row. A box on which nothing was found "
        "is predicted as background, and a find on no box is truly background."
    )
    if matrix.has_others:
        note += f" These are the {len(weakest)} weakest of {len(names):,} classes."
    return replace(matrix, note=note)


def _table_by_class(tally: Tally, names: Sequence[str]) -> Table:
    most_wrong_first = np.argsort(-(tally.missed + tally.false), kind="stable").tolist()
    note = "The class with the most comes first. A box with the wrong class is both."
    rows = _rows(tally, names, most_wrong_first)
    return Table("Misses and false finds by class", ["class", *_COUNTS], rows, note, True)


def _table_by_size(finds: Finds) -> Table:
    true, found = finds.matches.true, finds.matches.found
    of_true, of_found = (ranges_of(sizes_of(boxes.corners)) for boxes in (true, found))
    # A right find counts where its true box does, or a row's numbers would not add up.
    of_found[finds.is_right] = of_true[finds.matches.partners[finds.is_right]]
    tally = finds.tally(of_true, of_found, len(SIZE_RANGES))
    note = "The size is the side of a square with the box's area, in the original's pixels."
    rows = _rows(tally, SIZE_RANGES, range(len(SIZE_RANGES)))
    return Table("Misses and false finds by size", ["size", *_COUNTS], rows, note, True)


def _rows(
    tally: Tally, titles: Sequence[str], groups: Sequence[int]
) -> list[list[str | float | None]]:
    return [
        [
            *(titles[group], tally.recall(group), tally.precision(group)),
            *(int(counts[group]) for counts in (tally.boxes, tally.missed, tally.false)),
        ]
        for group in groups
        if tally.boxes[group] or tally.false[group]
    ]


def _worst_images(
    finds: Finds, names: Sequence[str], evaluation: Evaluation, data: Data
) -> Iterator[tuple[str, Samples]]:
    matches, tally = finds.matches, finds.by_image()
    legend = {"found": pictures.FOUND, "missed": pictures.MISSED, "false": pictures.FALSE}
    if matches.is_crowd.any():
        legend["crowd, not scored"] = pictures.CROWD

    def gallery(title: str, badness: np.ndarray, note: str) -> Samples:
        samples = [
            Sample(
                sample.name,
                _facts(finds, tally, sample.row, names),
                {"": pictures.with_mistakes(sample, finds, names)},
            )
            for sample in worst_samples(data, evaluation, torch.from_numpy(badness), _MOST_IMAGES)
            if sample.picture
        ]
        return Samples(title, samples, note, legend, has_fine_detail=True)

    galleries = {
        "val/worst_misses": gallery(
            "Worst misses", tally.missed, "The images with the most missed boxes."
        ),
        "val/worst_false_finds": gallery(
            "Worst false finds",
            np.bincount(matches.found.images, matches.scores * finds.is_false, matches.image_count),
            "The images whose false finds have the highest sum of scores. A sure one is often an "
            "object that the labels lack.",
        ),
    }
    return ((tag, samples) for tag, samples in galleries.items() if samples.samples)


def _facts(finds: Finds, tally: Tally, image: int, names: Sequence[str]) -> dict[str, str]:
    true, found = finds.matches.true, finds.matches.found
    facts = {"Found": f"{tally.right[image]:,} of {tally.boxes[image]:,}"}
    mistakes = ("Missed", true, finds.is_missed), ("False", found, finds.is_false)
    for title, boxes, flags in mistakes:
        rows = boxes.rows_of(image)
        counts = np.bincount(boxes.labels[rows[flags[rows]]]).tolist()
        facts[title] = counts_text(counts, names) or "none"
    return facts
