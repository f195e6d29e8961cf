"""How much each label is in doubt, given what the other samples predict for it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from feedline.audit.neighbours import Vectors, drawn_rows, with_progress
from feedline.audit.ridge import LeaveOneOutRidge
from feedline.data.targets.base import TargetCodec

_SHARPNESSES = np.geomspace(0.1, 100, 40)
#: The median absolute error of a normal distribution, in standard deviations.
_MEDIAN_ERROR = 0.6745
_LEAST_SPREAD = 1e-6


@dataclass(frozen=True)
class LabelDoubts:
    """Each array and list has an entry for each sample."""

    scores: np.ndarray
    is_flagged: np.ndarray
    given: list[str]
    #: What the other samples predict, and the likeliest label that is not the sample's own.
    predictions: list[str]
    suggestions: list[str]
    #: The share of the targets' variance that the predictions explain.
    explained: float
    about_scores: str


class Judge(ABC):
    """Compares one form of target with its predictions. `stored` is as the scan has it."""

    about_scores: ClassVar[str]
    flags_above: ClassVar[float]

    def __init__(self, target: TargetCodec, stored: np.ndarray) -> None:
        self.target = target

    @abstractmethod
    def rows(self, stored: np.ndarray) -> np.ndarray:
        """The numbers to predict."""

    @abstractmethod
    def fit_unit(self, predicted: np.ndarray, stored: np.ndarray) -> np.ndarray | float:
        """What `scores` measures a disagreement in."""

    @abstractmethod
    def scores(
        self, predicted: np.ndarray, stored: np.ndarray, unit: np.ndarray | float
    ) -> np.ndarray: ...

    @abstractmethod
    def predictions(self, predicted: np.ndarray) -> list[str]: ...

    def suggestions(self, predicted: np.ndarray, stored: np.ndarray) -> list[str]:
        return self.predictions(predicted)

    @property
    def flags_strictly_above(self) -> float:
        """For vectors that know no meanings, and so take many a hard sample for a wrong one."""
        return self.flags_above

    def labels(self, stored: np.ndarray) -> list[str]:
        return list(map(self.target.label, self.target.encode(stored)))


class OneClass(Judge):
    about_scores = "the chance of the suggested class against that of the label, from 0 to 1"
    flags_above = 0.9

    def rows(self, stored: np.ndarray) -> np.ndarray:
        classes = np.arange(len(self.target.classes))
        return (self.target.encode(stored)[:, None] == classes).astype(np.float64)

    def fit_unit(self, predicted: np.ndarray, stored: np.ndarray) -> float:
        leads = predicted - self._of_label(predicted, stored)[:, None]
        return _best_temperature(lambda scale: np.logaddexp.reduce(scale * leads, axis=1))

    def scores(
        self, predicted: np.ndarray, stored: np.ndarray, unit: np.ndarray | float
    ) -> np.ndarray:
        lead = self._of_others(predicted, stored).max(axis=1) - self._of_label(predicted, stored)
        return _sigmoid(lead / unit)

    def predictions(self, predicted: np.ndarray) -> list[str]:
        return list(map(self.target.label, predicted.argmax(axis=1)))

    def suggestions(self, predicted: np.ndarray, stored: np.ndarray) -> list[str]:
        return self.predictions(self._of_others(predicted, stored))

    @property
    def flags_strictly_above(self) -> float:
        """The more classes there are, the likelier one of them beats the label by chance."""
        return 1 - (1 - self.flags_above) / (len(self.target.classes) - 1) ** 0.5

    def _of_label(self, predicted: np.ndarray, stored: np.ndarray) -> np.ndarray:
        return predicted[self.rows(stored) > 0]

    def _of_others(self, predicted: np.ndarray, stored: np.ndarray) -> np.ndarray:
        return np.where(self.rows(stored) > 0, -np.inf, predicted)


class SeveralLabels(Judge):
    about_scores = "the chance that its most doubtful label is wrong or missing, from 0 to 1"
    flags_above = 0.9

    def rows(self, stored: np.ndarray) -> np.ndarray:
        return self.target.encode(stored).astype(np.float64)

    def fit_unit(self, predicted: np.ndarray, stored: np.ndarray) -> float:
        leads = self._leads_of_opposite(predicted, stored)
        return _best_temperature(lambda scale: np.logaddexp(0, scale * leads))

    def scores(
        self, predicted: np.ndarray, stored: np.ndarray, unit: np.ndarray | float
    ) -> np.ndarray:
        return _sigmoid(self._leads_of_opposite(predicted, stored).max(axis=1) / unit)

    def predictions(self, predicted: np.ndarray) -> list[str]:
        return list(map(self.target.label, predicted > 0.5))

    def suggestions(self, predicted: np.ndarray, stored: np.ndarray) -> list[str]:
        """The same labels, with the most doubtful one added or taken away."""
        most_doubtful = self._leads_of_opposite(predicted, stored).argmax(axis=1)
        is_changed = most_doubtful[:, None] == np.arange(predicted.shape[1])
        return list(map(self.target.label, (self.rows(stored) > 0.5) ^ is_changed))

    def _leads_of_opposite(self, predicted: np.ndarray, stored: np.ndarray) -> np.ndarray:
        return np.where(self.rows(stored) > 0.5, 1 - 2 * predicted, 2 * predicted - 1)


class Numbers(Judge):
    about_scores = "how far the value lies from the suggested one, in standard errors"
    flags_above = 5

    def __init__(self, target: TargetCodec, stored: np.ndarray) -> None:
        super().__init__(target, stored)
        values = self._values(stored)
        # One mistyped value could pull all predictions with it, so the fit sees it clipped.
        low, high = np.quantile(values, [0.05, 0.95], axis=0)
        margin = np.where(high > low, high - low, np.inf)
        self._limits = low - margin, high + margin
        clipped = values.clip(*self._limits)
        self._mean, spread = clipped.mean(axis=0), clipped.std(axis=0)
        self._spread = np.where(spread > 0, spread, 1)

    def rows(self, stored: np.ndarray) -> np.ndarray:
        return (self._values(stored).clip(*self._limits) - self._mean) / self._spread

    def fit_unit(self, predicted: np.ndarray, stored: np.ndarray) -> np.ndarray:
        usual_errors = np.median(self._errors(predicted, stored), axis=0)
        return np.maximum(usual_errors / _MEDIAN_ERROR, _LEAST_SPREAD)

    def scores(
        self, predicted: np.ndarray, stored: np.ndarray, unit: np.ndarray | float
    ) -> np.ndarray:
        return (self._errors(predicted, stored) / unit).max(axis=1)

    def predictions(self, predicted: np.ndarray) -> list[str]:
        """Each to a hundredth of its column's spread."""
        decimals = np.maximum(2 - np.floor(np.log10(self._spread)), 0).astype(int).tolist()
        return [
            " ".join(f"{value:.{places}f}" for value, places in zip(row, decimals, strict=True))
            for row in (predicted * self._spread + self._mean).tolist()
        ]

    def labels(self, stored: np.ndarray) -> list[str]:
        return [" ".join(f"{value:.15g}" for value in row) for row in self._values(stored).tolist()]

    def _values(self, stored: np.ndarray) -> np.ndarray:
        return self.target.numbers(stored).reshape(len(stored), -1)

    def _errors(self, predicted: np.ndarray, stored: np.ndarray) -> np.ndarray:
        return np.abs((self._values(stored) - self._mean) / self._spread - predicted)


def judge_for(target: TargetCodec, stored: np.ndarray) -> Judge | None:
    """None for a target that one vector of the whole sample cannot predict, such as a mask."""
    if target.is_spatial or not target.is_uniform():
        return None
    if target.has_one_class:
        return OneClass(target, stored) if len(target.classes) > 1 else None
    return SeveralLabels(target, stored) if target.classes else Numbers(target, stored)


def label_doubts(
    judge: Judge, vectors: Vectors, stored: np.ndarray, *, is_strict: bool = False
) -> LabelDoubts:
    all_rows = with_progress("Learning the labels", len(stored))
    trial_rows = drawn_rows(len(stored))
    trial = vectors(trial_rows), judge.rows(stored[trial_rows])
    batches = ((vectors(rows), judge.rows(stored[rows])) for rows in all_rows)
    ridge = LeaveOneOutRidge.fit(batches, trial)
    trial_predicted = ridge.predict(*trial)
    unit = judge.fit_unit(trial_predicted, stored[trial_rows])
    unexplained = np.square(trial_predicted - trial[1]).mean(axis=0).sum()
    explained = 1 - unexplained / max(trial[1].var(axis=0).sum(), _LEAST_SPREAD)

    scores, given, predictions, suggestions = np.empty(len(stored)), [], [], []
    for rows in with_progress("Ranking labels", len(stored)):
        of_rows = vectors(rows)
        predicted = ridge.predict(of_rows, judge.rows(stored[rows]))
        # An empty text or a missing image says nothing against a label.
        scores[rows] = judge.scores(predicted, stored[rows], unit) * of_rows.any(axis=1)
        given += judge.labels(stored[rows])
        predictions += judge.predictions(predicted)
        suggestions += judge.suggestions(predicted, stored[rows])
    return LabelDoubts(
        scores=scores,
        is_flagged=scores > (judge.flags_strictly_above if is_strict else judge.flags_above),
        given=given,
        predictions=predictions,
        suggestions=suggestions,
        explained=max(float(explained), 0),
        about_scores=judge.about_scores,
    )


def _best_temperature(losses_at: Callable[[float], np.ndarray]) -> float:
    """Ridge gives no probabilities. Divided by this, its scores are the best logits."""
    return 1 / min(_SHARPNESSES, key=lambda sharpness: losses_at(sharpness).mean())


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits))
