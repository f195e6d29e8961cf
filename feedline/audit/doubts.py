"""What a pretrained encoder finds: likely wrong labels, outliers, look-alikes across the split."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.audit.labels import LabelDoubts, judge_for, label_doubts
from feedline.audit.neighbours import look_alikes, of_length_one, outlier_scores
from feedline.audit.samples import sides_of
from feedline.data.loading.data import Data
from feedline.errors import FeedlineError, counted
from feedline.training.setup.pretrained import is_pretrained, pretrained_vectors

TABLE_COLUMNS = ["id", "side", "label", "prediction", "suggestion", "label_score", "outlier_score"]
_FEWEST_SAMPLES = 10
_LISTED_SHARE, _MOST_LISTED = 0.1, 10_000
_DECIMALS = 6
#: Where the features explain less of the labels than this, most doubts are their own fault.
_LITTLE_EXPLAINED = 0.3


@dataclass(frozen=True)
class Doubts:
    data: Data
    model_name: str
    #: The arrays below have an entry for each.
    positions: np.ndarray
    labels: LabelDoubts | None
    outlier_scores: np.ndarray
    #: Pairs of positions.
    look_alikes: np.ndarray

    def findings(self) -> dict[str, Any]:
        """For check.json. Each list has the top tenth of the samples, and all that are flagged."""
        labels, tenth = self.labels, math.ceil(_LISTED_SHARE * len(self.positions))
        predictions = labels.predictions if labels else [None] * len(self.positions)
        findings: dict[str, Any] = {
            "encoder": {"model": self.model_name, "samples": len(self.positions)},
            "label_issues": None,
            "outliers": self._ranked(self.outlier_scores, predictions, tenth),
        }
        if labels:
            flagged = int(labels.is_flagged.sum())
            issues = self._ranked(labels.scores, labels.suggestions, max(tenth, flagged))
            findings["label_issues"] = [
                issue | {"flagged": rank < flagged} for rank, issue in enumerate(issues)
            ]
            findings["encoder"] |= {
                "explains": round(labels.explained, 4),
                "flagged": flagged,
                "label_score": labels.about_scores,
            }
        return findings

    def _ranked(self, scores: np.ndarray, suggestions: list[Any], count: int) -> list[dict]:
        rows = np.argsort(-scores, kind="stable")[: min(count, _MOST_LISTED)]
        positions, sides = self.positions[rows], sides_of(self.data)
        keys = self.data.keys(positions)
        return [
            {
                "id": key[0],
                "label": self._label(row),
                "suggestion": suggestions[row],
                "score": round(float(scores[row]), _DECIMALS),
                "position": position,
                "place": self.data.source.locate(position),
                "side": str(sides[position]),
            }
            for row, position, key in zip(rows.tolist(), positions.tolist(), keys, strict=True)
        ]

    def _label(self, row: int) -> str | None:
        return self.labels.given[row] if self.labels else None

    def table(self) -> Iterator[list[Any]]:
        """A row of `TABLE_COLUMNS` for each sample, in the source's order."""
        labels, sides, keys = self.labels, sides_of(self.data), self.data.keys(self.positions)
        for row, position in enumerate(self.positions.tolist()):
            about_label: list[Any] = [None, None, None]
            if labels:
                score = round(float(labels.scores[row]), _DECIMALS)
                about_label = [labels.predictions[row], labels.suggestions[row], score]
            outlier_score = round(float(self.outlier_scores[row]), _DECIMALS)
            yield [*keys[row], sides[position], self._label(row), *about_label, outlier_score]

    def warnings(self) -> list[str]:
        if not (self.labels and self.labels.is_flagged.any()):
            return []
        row = int(self.labels.scores.argmax())
        position, flagged = int(self.positions[row]), int(self.labels.is_flagged.sum())
        return [
            f"{counted(flagged, 'label')} of {len(self.positions):,} may well be wrong. For "
            f"example {self.data.source.locate(position)} has {self._label(row) or 'none'}, "
            f"and the other samples suggest {self.labels.suggestions[row] or 'none'}."
        ]

    def describe(self) -> str:
        if self.labels is None:
            return (
                f"Outliers are ranked by the features of {self.model_name}. Labels are not: that "
                "takes classes or numbers for the whole image."
            )
        text = (
            f"Labels and outliers are ranked by the features of {self.model_name}, which explain "
            f"{self.labels.explained:.0%} of the labels' variance out of sample."
        )
        if self.labels.explained < _LITTLE_EXPLAINED:
            text += " That is little, so many labels that rank high will be right."
        return text


class NotRanked(Exception):
    """Its message says why, and what to do."""


def find_doubts(data: Data) -> Doubts:
    positions = data.splits.readable_rows()
    if data.config.model.weights:
        raise NotRanked("Labels are not ranked with model.weights, which may have learnt them.")
    if not is_pretrained(data.config.model):
        raise NotRanked(
            "To rank likely wrong labels and outliers too, add experiment=finetune, which "
            "downloads a pretrained encoder."
        )
    if len(positions) < _FEWEST_SAMPLES:
        raise NotRanked(f"Ranking labels and outliers takes {_FEWEST_SAMPLES} samples or more.")
    try:
        pretrained = pretrained_vectors(data)
    except FeedlineError as error:
        raise NotRanked(f"Labels and outliers are not ranked. {error}") from None

    def vectors(rows: np.ndarray) -> np.ndarray:
        values = pretrained.at(positions[rows])
        if not np.isfinite(values).all():
            raise NotRanked(
                f"Labels and outliers are not ranked: {pretrained.model_name} gives features "
                "that are not finite. See dataset.mean and dataset.std."
            )
        return of_length_one(values)

    stored = data.splits.index.targets[positions]
    judge = judge_for(data.target, stored) if data.target else None
    is_training = np.isin(positions, data.splits.positions["train"])
    pairs = look_alikes(vectors, np.flatnonzero(is_training), np.flatnonzero(~is_training))
    return Doubts(
        data,
        pretrained.model_name,
        positions,
        label_doubts(judge, vectors, stored) if judge else None,
        outlier_scores(vectors, len(positions)),
        positions[pairs],
    )
