"""What the tasks with a probability for each class share: calibration and thresholds.

Their calibration has a `scale` and `offsets` for the model's scores, and `thresholds`, one for
each class. Any of the three may be absent.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from feedline.config.schema import TrainerConfig
from feedline.data.spec import DataSpec
from feedline.errors import FeedlineError, listing
from feedline.plugins.references import name_of
from feedline.tasks.base import Calibration, Task, TaskMetric
from feedline.tasks.predictions import Marks
from feedline.tasks.review import ClassScores
from feedline.tasks.review.classes import by_class
from feedline.tasks.scoring import metrics
from feedline.tasks.scoring.calibration import choose_threshold, fit_scaling, thinned
from feedline.tasks.scoring.evaluator import Evaluation

#: A mean of probabilities is kept this far from 0 and 1, so that its scores are finite.
_LEAST_PROBABILITY = 1e-12
_MOST_MARKED_CLASSES = 3


class DecidingTask(Task):
    built_in_metrics: ClassVar = {
        "accuracy": TaskMetric(metrics.accuracy, more_is_better=True, judges_decisions=True),
        "f1": TaskMetric(metrics.f1, more_is_better=True, judges_decisions=True),
        "auc": TaskMetric(metrics.auc, more_is_better=True),
        "balanced_accuracy": TaskMetric(
            metrics.balanced_accuracy, more_is_better=True, judges_decisions=True
        ),
        "log_loss": TaskMetric(metrics.log_loss, more_is_better=False),
        "pr_auc": TaskMetric(metrics.pr_auc, more_is_better=True),
        "precision": TaskMetric(metrics.precision, more_is_better=True, judges_decisions=True),
        "recall": TaskMetric(metrics.recall, more_is_better=True, judges_decisions=True),
    }
    proper_score = "log_loss"
    honours = ("label_smoothing", "balance", "mixup", "cutmix", "weight", "calibrate", "threshold")

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        if isinstance(self.config.threshold, str):
            self._check_threshold_metric(self.config.threshold)
        self.use_calibration({})

    @abstractmethod
    def scores_of(self, probabilities: Tensor) -> Tensor:
        """Scores that stand for these probabilities, one for each class."""

    @abstractmethod
    def thresholds_at(self, threshold: float) -> list[float]:
        """Each class's, given `trainer.threshold`."""

    @abstractmethod
    def positives(self, scores: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The probabilities to which a threshold applies, and which of them are truly positive."""

    @classmethod
    def further_metrics(cls, spec: DataSpec, config: TrainerConfig) -> list[str]:
        names = ["log_loss"] if config.calibrate else []
        return names if config.threshold is None else [*names, "precision", "recall"]

    def calibrated(self, decoded: Tensor) -> Tensor:
        if "offsets" not in self.calibration:
            return decoded
        return decoded * self.calibration["scale"] + decoded.new_tensor(self.calibration["offsets"])

    def decided(self, scores: Tensor) -> Tensor:
        """Calibrated scores, moved so that the usual rule gives what the thresholds decide."""
        if "thresholds" not in self.calibration:
            return scores
        thresholds = torch.as_tensor(self.calibration["thresholds"], dtype=torch.float64)
        return scores - self.scores_of(thresholds).to(scores)

    def for_built_in(
        self, decoded: Tensor, targets: Tensor, metric: TaskMetric
    ) -> tuple[Tensor, Tensor]:
        return self.decided(decoded) if metric.judges_decisions else decoded, targets

    def per_class(self, evaluation: Evaluation) -> ClassScores:
        """Weights count in the scores, as they do in the metrics, but not in `count`."""
        decided, targets = self.decided(evaluation.outputs), evaluation.targets
        scores = metrics.class_scores(decided, targets, evaluation.weights)
        rates = {name: scores[name] for name in ("f1", "precision", "recall")}
        counts = metrics.class_scores(decided, targets)["samples"].long()
        return by_class(self.spec.classes, rates | {"count": counts})

    def prediction_columns(self) -> list[str]:
        return ["prediction", *self.probability_columns().values()]

    def probability_columns(self) -> dict[str, str]:
        return {name: f"probability_{name}" for name in self.spec.classes}

    def marks(self, cells: list[Any]) -> Marks:
        prediction, *probabilities = cells
        likeliest = np.argsort(probabilities)[::-1][:_MOST_MARKED_CLASSES]
        lines = [f"{probabilities[label]:.0%} {self.spec.classes[label]}" for label in likeliest]
        return Marks([prediction or "no label", *lines])

    def answers(self, outputs: Tensor) -> Tensor:
        return self.exported(outputs)

    def outputs_for(self, answers: Tensor) -> Tensor:
        probabilities = answers.cpu().double().clamp(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
        scores = self.scores_of(probabilities).to(answers)
        if "offsets" not in self.calibration:
            return scores
        return (scores - scores.new_tensor(self.calibration["offsets"])) / self.calibration["scale"]

    def pooled_calibration(self, calibrations: Sequence[Calibration]) -> Calibration:
        """The members' answers are calibrated already, so only the mean thresholds are left."""
        pooled: Calibration = {"scale": 1.0, "offsets": [0.0] * self.spec.outputs}
        if any("thresholds" in member for member in calibrations):
            thresholds = [
                member.get("thresholds", self.even_thresholds()) for member in calibrations
            ]
            pooled["thresholds"] = np.mean(thresholds, axis=0).tolist()
        return pooled

    def even_thresholds(self) -> list[float]:
        """Those that decide as none do."""
        return self.thresholds_at(0.5)

    def calibration_by_sample(
        self, calibrations: Sequence[Calibration], ids: Sequence[Tensor]
    ) -> Calibration:
        """Its thresholds have a row for each sample."""
        if "thresholds" not in calibrations[0]:
            return {}
        rows = [
            torch.as_tensor(calibration["thresholds"], dtype=torch.float64).expand(len(own), -1)
            for calibration, own in zip(calibrations, ids, strict=True)
        ]
        return {"thresholds": torch.cat(rows)[torch.cat(list(ids)).argsort(stable=True)]}

    def answer_names(self) -> list[str]:
        return list(self.spec.classes)

    def answers_to_explain(self, answers: Tensor) -> Tensor:
        return answers.argmax(1, keepdim=True)

    def use_calibration(self, calibration: Calibration) -> None:
        """Adds what the settings decide alone."""
        unfitted: Calibration = {}
        if self.config.calibrate and self.config.balance != "none":
            # Balancing asks for decisions as if all classes were as common, and those are kept.
            offsets = self.scores_of(self._shares).tolist()
            unfitted = {"scale": 1.0, "offsets": offsets, "thresholds": self._shares.tolist()}
        self.calibration = unfitted | calibration
        if isinstance(self.config.threshold, float):
            self.calibration["thresholds"] = self.thresholds_at(self.config.threshold)

    def fit_calibration(self, evaluation: Evaluation) -> Calibration:
        evaluation = thinned(evaluation)
        calibration: Calibration = {}
        if self.config.calibrate:
            calibration["scale"], calibration["offsets"] = self._fitted_scaling(evaluation)
            if self.config.balance != "none":
                calibration["thresholds"] = self._weighted_shares(evaluation).tolist()
        if isinstance(self.config.threshold, str):
            threshold = self._best_threshold(
                name_of(self.config.threshold), evaluation, calibration
            )
            calibration["thresholds"] = self.thresholds_at(threshold)
        return calibration

    def _fitted_scaling(self, evaluation: Evaluation) -> tuple[float, list[float]]:
        prior = self.scores_of(self._weighted_shares(evaluation))
        if self.config.balance == "none":
            return fit_scaling(evaluation, prior, prior)
        return fit_scaling(evaluation, prior - self.scores_of(self._shares), prior)

    @property
    def _shares(self) -> Tensor:
        """Of the training samples that have each class. None is 0 or 1."""
        counts = np.clip(self.spec.counts, 0.5, self.spec.samples - 0.5)
        return torch.from_numpy(counts / self.spec.samples)

    def _weighted_shares(self, evaluation: Evaluation) -> Tensor:
        """Weights may make a class count for more than its share of the samples."""
        if evaluation.weights is None:
            return self._shares
        flags = evaluation.targets
        if flags.ndim == 1:
            flags = torch.nn.functional.one_hot(flags.long(), self.spec.outputs)
        least = 0.5 / self.spec.samples
        return metrics.weighted_mean(flags, evaluation.weights).clamp(least, 1 - least)

    def _best_threshold(self, name: str, evaluation: Evaluation, scaling: Calibration) -> float:
        self.calibration = scaling
        evaluation = replace(evaluation, outputs=self.calibrated(evaluation.outputs))
        sign = 1 if self.more_is_better(name, evaluation.targets) else -1

        def quality_at(threshold: float) -> float:
            self.calibration = scaling | {"thresholds": self.thresholds_at(threshold)}
            return sign * self.score(name, evaluation)

        return choose_threshold(*self.positives(evaluation.outputs, evaluation.targets), quality_at)

    def _check_threshold_metric(self, asked: str) -> None:
        name = name_of(asked)
        choices = [
            name for name, metric in self.built_in_metrics.items() if metric.judges_decisions
        ]
        if name not in self.metrics or (self.is_built_in(name) and name not in choices):
            raise FeedlineError(
                f"trainer.threshold={asked} is neither a number nor a metric that depends on the "
                f"threshold. There are {listing(choices)}, or scikit-learn's as module:callable."
            )
