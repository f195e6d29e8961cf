"""What a review shows of numbers: how they fit, how their errors spread, and forecasts."""

from collections.abc import Callable, Iterator
from datetime import datetime

import numpy as np
from torch import Tensor

from feedline.data.loading.data import Data
from feedline.tasks.review import Chart, Charts, Exhibit, Samples, Series, Table, number_text
from feedline.tasks.review.samples import worst_samples
from feedline.tasks.scoring import metrics
from feedline.tasks.scoring.evaluator import Evaluation

#: The title of the section that these charts share.
FIT = "Fit"
_MOST_PLOTS, _MOST_POINTS = 20, 2000
#: With more targets, each gets only its first chart.
_MOST_TARGETS_IN_DETAIL = 2
_MOST_ERROR_BINS, _MOST_GROUPS, _SAMPLES_IN_A_GROUP = 30, 10, 10


def fit_of_each_target(
    evaluation: Evaluation, names: list[str], tags_have_names: bool
) -> Iterator[tuple[str, Exhibit]]:
    all_true, all_predicted = _by_target(evaluation, names)
    if len(names) > 1:
        yield "val/targets", _scores_by_target(evaluation, names)
    for column, name in enumerate(names[:_MOST_PLOTS]):
        true, predicted = (values[:, column].double() for values in (all_true, all_predicted))
        is_known = true.isfinite() & predicted.isfinite()
        if not is_known.any():
            continue
        known = true[is_known].numpy(), predicted[is_known].numpy()
        charts = {"predicted_against_true": _scatter(name, *known)}
        if len(names) <= _MOST_TARGETS_IN_DETAIL:
            charts |= {"errors": _histogram(name, *known), "calibration": _bias(name, *known)}
        ending = f"/{name}" if tags_have_names or column else ""
        for tag, chart in charts.items():
            yield f"val/{tag}{ending}", Charts(FIT, [chart])


def _by_target(evaluation: Evaluation, names: list[str]) -> tuple[Tensor, Tensor]:
    """Each step of a forecast is a row of its own."""
    return evaluation.targets.reshape(-1, len(names)), evaluation.outputs.reshape(-1, len(names))


def _scores_by_target(evaluation: Evaluation, names: list[str]) -> Table:
    true, predicted = _by_target(evaluation, names)
    weights, rows = evaluation.weights, []
    if weights is not None:
        weights = weights.repeat_interleave(len(true) // len(weights))
    for column, name in enumerate(names):
        is_known = ~true[:, column].isnan()
        known = predicted[is_known, column], true[is_known, column]
        of_known = None if weights is None else weights[is_known]
        scores = (metric(*known, of_known) for metric in (metrics.r2, metrics.rmse, metrics.mae))
        r2, rmse, mae = map(float, scores)
        rows.append((name, r2, rmse, mae))
    return Table("By target", ["target", "r2", "rmse", "mae"], rows)


def _scatter(name: str, true: np.ndarray, predicted: np.ndarray) -> Chart:
    places = np.linspace(0, len(true) - 1, min(len(true), _MOST_POINTS)).astype(int)
    note = "A perfect prediction lies on the diagonal."
    if len(places) < len(true):
        note += f" These are {len(places):,} of {len(true):,}."
    dots = Series("", true[places], predicted[places], "dots")
    title = f"{name}: predicted against true"
    return Chart(title, [dots], "true", "predicted", note, has_diagonal=True)


def _histogram(name: str, true: np.ndarray, predicted: np.ndarray) -> Chart:
    errors = predicted - true
    bins = min(max(round(len(errors) ** 0.5), 2), _MOST_ERROR_BINS)
    reach = np.abs(errors).max() or 1
    counts, edges = np.histogram(errors, bins, (-reach, reach))
    half, most = (number_text(bound) for bound in np.quantile(np.abs(errors), [0.5, 0.9]))
    note = f"Half are within {half}, and nine in ten within {most}."
    bars = Series("", (edges[1:] + edges[:-1]) / 2, counts, "bars")
    return Chart(f"{name}: errors", [bars], "predicted less true", "count", note)


def _bias(name: str, true: np.ndarray, predicted: np.ndarray) -> Chart:
    count = min(max(len(true) // _SAMPLES_IN_A_GROUP, 2), _MOST_GROUPS, len(true))
    groups = np.array_split(predicted.argsort(), count)
    x, y = (np.array([values[group].mean() for group in groups]) for values in (predicted, true))
    note = "Means of groups with like predictions. Off the diagonal, those are biased."
    title = f"{name}: calibration"
    return Chart(title, [Series("", x, y)], "predicted", "true", note, has_diagonal=True)


def worst_errors(evaluation: Evaluation, names: list[str], data: Data) -> Samples:
    true, predicted = _by_target(evaluation, names)
    errors = predicted - true
    badness, columns = (errors.abs() / errors.new_tensor(data.target_scale[1])).max(1)
    samples = []
    for sample in worst_samples(data, evaluation, badness):
        row, column = sample.row, int(columns[sample.row])
        error = float(errors[row, column])
        facts = {"Target": names[column]} if len(names) > 1 else {}
        for title, values in (("True", true), ("Predicted", predicted), ("Error", errors)):
            facts[title] = number_text(float(values[row, column]), within=error)
        samples.append(sample.shown(facts))
    note = "The largest come first."
    if len(names) > 1:
        note = "Each with its target that is furthest off, in that target's standard deviations."
    return Samples("Worst errors", samples, note)


def forecast_chart(
    title: str, true: np.ndarray, predicted: np.ndarray, time_at: Callable[[int], object]
) -> Chart:
    """`predicted` is for the last of the true values. NaN stands for a missing one.

    `time_at` gives the time at a place among the true values.
    """
    x = np.arange(len(true))
    first = len(true) - len(predicted)
    series = [Series("true", x, true), Series("forecast", x[first:], predicted)]
    # A forecast with its past is drawn narrow, with room for only two times.
    places = (0, len(x) - 1) if first else (0, len(x) // 2, len(x) - 1)
    labels = {float(place): time_text(time_at(place)) for place in places}
    return Chart(title, series, x_labels=labels, shaded_from=first - 0.5 if first else None)


def time_text(time: object) -> str:
    return str(time).removesuffix(":00") if isinstance(time, datetime) else str(time)
