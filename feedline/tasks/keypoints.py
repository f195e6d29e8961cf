"""Points in an image. The model gives each one's x and y, from -1 to 1 between the edges."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from feedline.data.loading.data import Data
from feedline.data.targets.points.target import PointTarget
from feedline.errors import FeedlineError
from feedline.tasks.base import Baseline, Task, TaskMetric
from feedline.tasks.predictions import Columns, Marks
from feedline.tasks.review import Chart, Charts, Exhibit, Sample, Samples, Series, Table, pictures
from feedline.tasks.review.samples import worst_samples
from feedline.tasks.scoring import metrics
from feedline.tasks.scoring.evaluator import Evaluation

_CURVE_POINTS = 200


class KeypointsTask(Task):
    """A point counts from the centre of the first pixel, which is half a pixel from the edge."""

    target_codec = PointTarget
    built_in_metrics: ClassVar = {
        "distance": TaskMetric(metrics.distance, more_is_better=False),
        "rmse": TaskMetric(metrics.rmse, more_is_better=False),
        "mae": TaskMetric(metrics.mae, more_is_better=False),
    }
    default_model = "unet"
    about_export = (
        "x and y of each point, in the pixels of the input, counted from the centre of the first"
    )
    export_rule = "points"

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        if len(self.spec.shape) != 3:
            raise FeedlineError("dataset.task=keypoints needs an image as the first input.")
        _, height, width = self.spec.shape
        self._width_and_height = self.on_each_device([width, height])

    def default_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        wanted = 2 * (targets + 0.5) / self._width_and_height[outputs.device.type] - 1
        points = outputs.reshape(wanted.shape)
        return functional.smooth_l1_loss(*_agreeing_where_hidden(points, wanted), beta=0.01)

    def for_users_loss(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        return _agreeing_where_hidden(self.decode(outputs), targets)

    def output_shapes(self, targets: Tensor) -> list[tuple[int, ...]]:
        return [(self.spec.outputs,), (self.spec.outputs // 2, 2)]

    def decode(self, outputs: Tensor) -> Tensor:
        """In the pixels of the batch."""
        points = outputs.reshape(outputs.shape[0], -1, 2)
        return (points + 1) / 2 * self._width_and_height[outputs.device.type] - 0.5

    def for_metrics(
        self, outputs: Tensor, targets: Tensor, sizes: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        return self._in_original(self.decode(outputs), sizes), self._in_original(targets, sizes)

    def _in_original(self, points: Tensor, sizes: Tensor | None) -> Tensor:
        assert sizes is not None
        of_originals = sizes.flip(1)[:, None].to(points.device, non_blocking=True)
        return (points + 0.5) * of_originals / self._width_and_height[points.device.type] - 0.5

    def score(self, name: str, evaluation: Evaluation) -> float:
        points, targets = evaluation.outputs, evaluation.targets
        points, targets = _visible(points, targets), _visible(targets, targets)
        return super().score(name, replace(evaluation, outputs=points, targets=targets))

    def baseline(self, data: Data) -> Baseline:
        points = torch.cat([batch.targets.cpu() for batch in data.look_at_training()])
        mean_shape = 2 * (points.nanmean(0) + 0.5) / self._width_and_height["cpu"] - 1
        return Baseline.constant("the mean shape", mean_shape.nan_to_num().flatten())

    def for_scikit_learn(
        self, decoded: Tensor, targets: Tensor, wants_probabilities: bool
    ) -> tuple[Tensor, Tensor]:
        return decoded.flatten(1), targets.flatten(1)

    def best_and_worst(self, targets: Tensor) -> tuple[Tensor, Tensor]:
        return targets, targets + self._width_and_height["cpu"]

    def prediction_columns(self) -> list[str]:
        return [f"prediction_{name}" for name in self.answer_names()]

    def answer_names(self) -> list[str]:
        names = list(self.spec.columns)
        if names[0].isdecimal():
            return [f"{axis}{point}" for point in range(len(names) // 2) for axis in "xy"]
        return names

    def scored_columns(self, evaluation: Evaluation) -> Columns:
        """The loss is the mean distance of the visible points, in the original's pixels."""
        points, targets = evaluation.outputs, evaluation.targets
        names = [*(f"target_{name}" for name in self.answer_names()), *self.prediction_columns()]
        values = torch.cat([targets.flatten(1), points.flatten(1)], dim=1).T.numpy()
        distances = (points - targets).norm(dim=2).nanmean(1)
        return {**dict(zip(names, values, strict=True)), "loss": distances.numpy()}

    def answers(self, outputs: Tensor) -> Tensor:
        """Between -1 and 1, since runs may differ in the size of their images."""
        return outputs.reshape(outputs.shape[0], -1)

    def mirrored(self, answers: Tensor, data: Data) -> Tensor:
        points = answers.reshape(len(answers), -1, 2) * answers.new_tensor([-1, 1])
        pairs = data.config.dataset.flip_pairs
        for left, right in [] if pairs == "auto" else pairs:
            points[:, [left, right]] = points[:, [right, left]]
        return points.flatten(1)

    def marks(self, cells: list[Any]) -> Marks:
        return Marks(points=list(zip(self._point_names(), cells[::2], cells[1::2], strict=True)))

    def _point_names(self) -> list[str]:
        return [
            re.sub(r"(?i)^x[\W_]*|[\W_]*x$", "", name) or "point"
            for name in self.answer_names()[::2]
        ]

    def predictions(self, outputs: Tensor, sizes: Tensor | None) -> list[list[Any]]:
        return self._in_original(self.decode(outputs), sizes).flatten(1).tolist()

    def draw_batch(self, images: Sequence[np.ndarray], targets: Tensor) -> Image.Image:
        _, height, width = images[0].shape
        shares = (targets.numpy() + 0.5) / (width, height)
        marked = list(map(pictures.with_points, map(pictures.as_picture, images), shares))
        return pictures.labelled_grid(marked, [[] for _ in images])

    def review(self, evaluation: Evaluation, data: Data) -> Iterator[tuple[str, Exhibit]]:
        distances = (evaluation.outputs - evaluation.targets).norm(dim=2)
        yield "val/points", _scores_by_point(self._point_names(), distances)
        yield "val/distances", Charts("Distances", [_share_within(distances)])
        errors, samples = distances.nanmean(1), []
        for sample in worst_samples(data, evaluation, errors):
            assert sample.picture and sample.original_size
            true, predicted = (
                (points[sample.row].numpy() + 0.5) / sample.original_size[::-1]
                for points in (evaluation.targets, evaluation.outputs)
            )
            picture = pictures.with_points(sample.picture, true, predicted)
            facts = {"Mean distance": f"{errors[sample.row]:.1f} px"}
            samples.append(Sample(sample.name, facts, {"": picture}))
        legend = {"true": pictures.TRUE_COLOR, "predicted": pictures.PREDICTED_COLOR}
        yield "val/worst_points", Samples("Worst errors", samples, legend=legend)


def _scores_by_point(names: list[str], distances: Tensor) -> Table:
    means, medians = distances.nanmean(0), distances.nanmedian(0).values
    counts = (~distances.isnan()).sum(0)
    rows = list(zip(names, means.tolist(), medians.tolist(), counts.tolist(), strict=True))
    order = means.nan_to_num(-1).argsort(descending=True).tolist()
    note = "Distances in the original's pixels. The weakest point comes first."
    header = ["point", "mean", "median", "count"]
    return Table("By point", header, [rows[place] for place in order], note)


def _share_within(distances: Tensor) -> Chart:
    ordered = distances[distances.isfinite()].sort().values.numpy()
    places = np.linspace(0, len(ordered) - 1, min(len(ordered), _CURVE_POINTS)).astype(int)
    series = Series("", ordered[places], (places + 1) / max(len(ordered), 1))
    title = "Share of points within a distance"
    return Chart(title, [series], "distance in the original's pixels", shows_shares=True)


def _agreeing_where_hidden(points: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """A hidden point, which is NaN, then adds nothing to a loss or to its gradient."""
    is_hidden = targets.isnan()
    return points.masked_fill(is_hidden, 0), targets.masked_fill(is_hidden, 0)


def _visible(points: Tensor, targets: Tensor) -> Tensor:
    """If any point is hidden, each of the others stands alone, as if it were a sample."""
    is_hidden = targets.isnan().any(dim=2)
    return points[~is_hidden][:, None] if is_hidden.any() else points
