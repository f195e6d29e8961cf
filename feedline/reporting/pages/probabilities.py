"""Precision-recall and ROC charts, from the curves of a review."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from feedline.reporting.axes import COLORS
from feedline.tasks.review import GREY, Chart, Curve, Series

_MOST_POINTS = 200


@dataclass(frozen=True)
class Sweep:
    """The rates at each threshold, from the highest down. The first lets no sample through."""

    thresholds: np.ndarray
    precision: np.ndarray
    recall: np.ndarray
    false_alarms: np.ndarray
    average_precision: float
    auc: float
    #: The recall, precision and false alarm rate of the decisions that the run makes.
    decided: tuple[float, float, float] | None


def swept(curve: Curve) -> Sweep | None:
    """None if the samples are all positive or all negative."""
    truth = np.asarray(curve.truth).reshape(-1) > 0
    weights = np.ones(len(truth)) if curve.weights is None else curve.weights.astype(np.float64)
    falling, places = np.unique(-np.asarray(curve.probabilities).reshape(-1), return_inverse=True)
    hits, alarms = (
        np.append(0, np.bincount(places, weights * flags).cumsum()) for flags in (truth, ~truth)
    )
    if not (hits[-1] and alarms[-1]):
        return None
    with np.errstate(invalid="ignore"):
        precision = hits / (hits + alarms)
        decided = None
        if curve.decisions is not None:
            hit, alarm = (weights[curve.decisions & flags].sum() for flags in (truth, ~truth))
            decided = (hit / hits[-1], hit / (hit + alarm), alarm / alarms[-1])
    recall, false_alarms = hits / hits[-1], alarms / alarms[-1]
    precision[0] = precision[1]
    # Points are spread along the ROC curve, so that a rare class keeps its steep start.
    way = recall + false_alarms
    kept = np.unique(np.searchsorted(way, np.linspace(0, way[-1], _MOST_POINTS)))
    return Sweep(
        np.append(1, -falling)[kept],
        precision[kept],
        recall[kept],
        false_alarms[kept],
        average_precision=float(np.diff(recall) @ np.nan_to_num(precision[1:])),
        auc=float(np.trapezoid(recall, false_alarms)),
        decided=decided,
    )


def probability_charts(sweeps: Mapping[str, Sweep]) -> list[Chart]:
    weakest = sorted(sweeps, key=lambda name: sweeps[name].average_precision)[: len(COLORS)]
    shown = {name: sweep for name, sweep in sweeps.items() if name in weakest}
    precisions, rocs = [], []
    for name, sweep in shown.items():
        recall, precision, false_alarms = sweep.decided or (np.nan, np.nan, np.nan)
        title = f"{name} ({sweep.average_precision:.3f})"
        precisions.append(Series(title, sweep.recall, sweep.precision, mark=(recall, precision)))
        title = f"{name} ({sweep.auc:.3f})"
        rocs.append(Series(title, sweep.false_alarms, sweep.recall, mark=(false_alarms, recall)))
    note = ""
    if any(sweep.decided for sweep in shown.values()):
        note = " A ring marks what the run predicts."
    if len(shown) < len(sweeps):
        note += f" Only {len(shown)} weak classes are drawn."
    charts = [
        Chart(
            "Precision and recall",
            precisions,
            "recall",
            "precision",
            f"In brackets, the average precision.{note}",
            shows_shares=True,
        ),
        Chart(
            "ROC",
            rocs,
            "false positive rate",
            "recall",
            f"In brackets, the area under the curve.{note}",
            has_diagonal=True,
            shows_shares=True,
        ),
    ]
    if len(shown) == 1:
        charts.append(_by_threshold(*shown, *shown.values()))
    return charts


def _by_threshold(name: str, sweep: Sweep) -> Chart:
    x, precision, recall = sweep.thresholds[1:], sweep.precision[1:], sweep.recall[1:]
    f1 = 2 * precision * recall / np.maximum(precision + recall, 1e-12)
    lines = [
        Series("precision", x, precision),
        Series("recall", x, recall),
        Series("F1 of this class", x, f1, "dashed", GREY),
    ]
    note = "What trainer.threshold would trade."
    return Chart("By threshold", lines, f"threshold for {name}", note=note, shows_shares=True)
