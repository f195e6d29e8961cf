"""Precision-recall and ROC charts, from the curves of a review."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from feedline.reporting.axes import COLORS
from feedline.tasks.review import GREY, Chart, Curve, Series

_MOST_POINTS = 200


class Decided(NamedTuple):
    """The rates of the decisions that the run makes."""

    recall: float
    precision: float
    false_alarms: float
    #: The probability from which as many are positive. Pooled folds have no one threshold.
    threshold: float


_UNDECIDED = Decided(np.nan, np.nan, np.nan, np.nan)


@dataclass(frozen=True)
class Rates:
    """The rates at each threshold, from the highest down. The first lets no sample through."""

    thresholds: np.ndarray
    precision: np.ndarray
    recall: np.ndarray
    false_alarms: np.ndarray
    average_precision: float
    auc: float
    decided: Decided | None


def rates_of(curve: Curve) -> Rates | None:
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
            lowest = np.append(np.sort(curve.probabilities), 1)[(~curve.decisions).sum()]
            decided = Decided(hit / hits[-1], hit / (hit + alarm), alarm / alarms[-1], lowest)
    recall, false_alarms = hits / hits[-1], alarms / alarms[-1]
    precision[0] = precision[1]
    # Points are spread along the ROC curve, so that a rare class keeps its steep start.
    way = recall + false_alarms
    kept = np.unique(np.searchsorted(way, np.linspace(0, way[-1], _MOST_POINTS)))
    return Rates(
        np.append(1, -falling)[kept],
        precision[kept],
        recall[kept],
        false_alarms[kept],
        average_precision=float(np.diff(recall) @ np.nan_to_num(precision[1:])),
        auc=float(np.trapezoid(recall, false_alarms)),
        decided=decided,
    )


def probability_charts(by_class: Mapping[str, Rates]) -> list[Chart]:
    weakest = sorted(by_class, key=lambda name: by_class[name].average_precision)[: len(COLORS)]
    shown = {name: rates for name, rates in by_class.items() if name in weakest}
    precisions, rocs = [], []
    for name, rates in shown.items():
        recall, precision, false_alarms, _ = rates.decided or _UNDECIDED
        title = f"{name} ({rates.average_precision:.3f})"
        precisions.append(Series(title, rates.recall, rates.precision, mark=(recall, precision)))
        title = f"{name} ({rates.auc:.3f})"
        rocs.append(Series(title, rates.false_alarms, rates.recall, mark=(false_alarms, recall)))
    note = ""
    if any(rates.decided for rates in shown.values()):
        note = " A ring marks what the run predicts."
    if len(shown) < len(by_class):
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
        charts.append(_by_threshold(*shown.popitem()))
    return charts


def _by_threshold(name: str, rates: Rates) -> Chart:
    x, precision, recall = rates.thresholds[1:], rates.precision[1:], rates.recall[1:]
    f1 = 2 * precision * recall / np.maximum(precision + recall, 1e-12)
    decided = rates.decided or _UNDECIDED
    lines = [
        Series("precision", x, precision, mark=(decided.threshold, decided.precision)),
        Series("recall", x, recall, mark=(decided.threshold, decided.recall)),
        Series("F1 of this class", x, f1, "dashed", GREY),
    ]
    note = "What another trainer.threshold would give."
    return Chart("By threshold", lines, f"threshold for {name}", note=note, shows_shares=True)
