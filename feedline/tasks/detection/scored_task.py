"""How detections are scored, cut at a threshold and reviewed, whatever model has made them."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any, ClassVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from feedline.data.loading.data import Data
from feedline.errors import FeedlineError
from feedline.tasks.base import Baseline, Calibration, Task, TaskMetric
from feedline.tasks.detection.review import exhibits
from feedline.tasks.detection.review.audit import BoxAudit
from feedline.tasks.detection.review.pictures import batch_card
from feedline.tasks.detection.scoring import average_precision, finds
from feedline.tasks.detection.scoring.baseline import usual_boxes
from feedline.tasks.detection.scoring.scorer import Scorer
from feedline.tasks.predictions import Columns
from feedline.tasks.review import ClassScores, Exhibit
from feedline.tasks.scoring.evaluator import Evaluation

#: It holds where validation has chosen none.
_USUAL_THRESHOLD = 0.3


class ScoredBoxesTask(Task):
    """Its `for_metrics` must give two lists with a dict for each image, found and true."""

    built_in_metrics: ClassVar = {
        "map": TaskMetric(average_precision.mean_ap, more_is_better=True),
        "map50": TaskMetric(average_precision.mean_ap50, more_is_better=True),
    }
    honours = ("threshold",)
    why_undefined = "those images have no box to find"
    about_threshold = "A box counts as found from a score of {:.4g} (trainer.threshold)."

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._scorer = Scorer()
        if isinstance(self.config.threshold, str) and self.config.threshold != "f1":
            raise FeedlineError(
                f"trainer.threshold={self.config.threshold} does not apply to boxes. Give a score, "
                "such as 0.5, or leave it out for the one with the best F1 on validation."
            )
        self.use_calibration({})

    # Scores.

    def for_built_in(self, decoded: Any, targets: Any, metric: TaskMetric) -> tuple[Any, Any]:
        if metric in ScoredBoxesTask.built_in_metrics.values():
            return self._scorer.precisions(decoded, targets), targets
        return decoded, targets  # The metric is a subclass's.

    def for_scikit_learn(self, decoded: Any, targets: Any, wants_probabilities: bool) -> Any:
        raise FeedlineError(
            "trainer.metrics: scikit-learn's metrics cannot score boxes. Give a function of "
            "(found, true), which are lists with a dict for each image."
        )

    def best_and_worst(self, targets: Any) -> tuple[Any, Any]:
        best = [
            {key: true[key][true["iscrowd"] == 0] for key in ("boxes", "labels")}
            for true in targets
        ]
        best = [found | {"scores": torch.ones(len(found["labels"]))} for found in best]
        return best, [{key: values[:0] for key, values in found.items()} for found in best]

    def baseline(self, data: Data) -> Baseline:
        _, height, width = self.spec.shape
        detections = usual_boxes(data) * torch.tensor([width, height, width, height, 1, 1])
        return Baseline(
            "each class's usual box",
            lambda batch: {"detections": detections.expand(len(batch.targets), -1, -1)},
        )

    def per_class(self, evaluation: Evaluation) -> ClassScores:
        precisions = self._scorer.precisions(evaluation.outputs, evaluation.targets)
        return finds.class_scores(self._finds(evaluation), precisions, self.spec.classes)

    def scored_columns(self, evaluation: Evaluation) -> Columns:
        return finds.image_columns(self._finds(evaluation), self.spec.classes)

    def _finds(self, evaluation: Evaluation) -> finds.Finds:
        matches = self._scorer.matches(evaluation.outputs, evaluation.targets)
        thresholds = self.calibration.get("threshold_by_image", self.confident_score)
        return finds.Finds(matches, np.asarray(thresholds))

    # The threshold.

    @property
    def confident_score(self) -> float:
        """From this score on, a box is drawn, and counts as a find in the report."""
        return self.calibration.get("threshold", _USUAL_THRESHOLD)

    def fit_calibration(self, evaluation: Evaluation) -> Calibration:
        best = finds.best_threshold(self._scorer.matches(evaluation.outputs, evaluation.targets))
        return {} if best is None else {"threshold": best}

    def use_calibration(self, calibration: Calibration) -> None:
        asked = self.config.threshold
        self.calibration = calibration | ({"threshold": asked} if isinstance(asked, float) else {})

    def pooled_calibration(self, calibrations: Sequence[Calibration]) -> Calibration:
        chosen = [member["threshold"] for member in calibrations if "threshold" in member]
        return {"threshold": fmean(chosen)} if chosen else {}

    def calibration_by_sample(
        self, calibrations: Sequence[Calibration], ids: Sequence[Tensor]
    ) -> Calibration:
        """Each image keeps the threshold that was chosen without it."""
        thresholds = []
        for calibration, own in zip(calibrations, ids, strict=True):
            of_all = [calibration.get("threshold", _USUAL_THRESHOLD)] * len(own)
            thresholds += calibration.get("threshold_by_image", of_all)
        in_order = [thresholds[row] for row in torch.cat(list(ids)).argsort(stable=True)]
        return self.pooled_calibration(calibrations) | {"threshold_by_image": in_order}

    def about_decisions(self) -> dict[str, Any]:
        return {"threshold": self.confident_score}

    def describe(self) -> list[tuple[str, str]]:
        rule = f"the score with the best F1 on validation, or else {_USUAL_THRESHOLD}"
        if isinstance(self.config.threshold, float):
            rule = f"a score of {self.config.threshold:g}"
        return [("Threshold", f"{rule} (trainer.threshold); map does not depend on it")]

    # Pictures.

    def draw_batch(self, images: Sequence[np.ndarray], targets: Any) -> Image.Image:
        return batch_card(images, targets, self.spec.classes)

    def review(self, evaluation: Evaluation, data: Data) -> Iterator[tuple[str, Exhibit]]:
        precisions = self._scorer.precisions(evaluation.outputs, evaluation.targets)
        found, names = self._finds(evaluation), self.spec.classes
        return exhibits.review(found, precisions, self.confident_score, names, evaluation, data)

    @classmethod
    def audit(cls, data: Data) -> BoxAudit:
        return BoxAudit(data)
