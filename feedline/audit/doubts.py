"""What a pretrained encoder finds: likely wrong labels, outliers, look-alikes across the split.

Without one, the n-grams of texts still rank the labels.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from feedline.audit.labels import LabelDoubts, judge_for, label_doubts
from feedline.audit.neighbours import look_alikes, of_length_one, outlier_scores
from feedline.audit.samples import sides_of
from feedline.audit.texts import NgramVectors
from feedline.data.columns.positions import pieces
from feedline.data.fields.text.field import text_fields
from feedline.data.loading.data import Data
from feedline.data.spec import InputSpec
from feedline.errors import FeedlineError, counted, listing
from feedline.training.setup.pretrained import is_pretrained, pretrained_vectors

TABLE_COLUMNS = ["id", "side", "label", "prediction", "suggestion", "label_score", "outlier_score"]
_FEWEST_SAMPLES = 10
_LISTED_SHARE, _MOST_LISTED = 0.1, 10_000
_DECIMALS = 6
_SAMPLES_AT_ONCE = 2048
#: Where the features explain less of the labels than this, most doubts are their own fault.
_LITTLE_EXPLAINED = 0.3
#: Nobody has asked for a ranking by n-grams, so its time is bounded.
_MOST_RANKED_BY_NGRAMS = 50_000
_ADD_AN_ENCODER = "To rank {} too, add experiment=finetune, which downloads a pretrained encoder."
_BOTH_RANKINGS = "likely wrong labels and outliers"


@dataclass(frozen=True)
class Doubts:
    data: Data
    model_name: str
    #: The arrays below have an entry for each.
    positions: np.ndarray
    labels: LabelDoubts | None
    #: None without an encoder.
    outlier_scores: np.ndarray | None
    #: For each input of images, pairs of positions.
    look_alikes: dict[str, np.ndarray]
    #: The inputs that the vectors say nothing of.
    unseen: list[str]

    def findings(self) -> dict[str, Any]:
        """For check.json. Each list has the top tenth of the samples, and all that are flagged."""
        labels, tenth = self.labels, math.ceil(_LISTED_SHARE * len(self.positions))
        predictions = labels.predictions if labels else [None] * len(self.positions)
        findings: dict[str, Any] = {
            "encoder": {"model": self.model_name, "samples": len(self.positions)},
            "label_issues": None,
            "outliers": None,
        }
        if self.outlier_scores is not None:
            findings["outliers"] = self._ranked(self.outlier_scores, predictions, tenth)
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
            outlier_score = None
            if self.outlier_scores is not None:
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
                "takes classes or numbers for the whole sample."
            )
        ranked = f"Labels and outliers are ranked by the features of {self.model_name}"
        if self.outlier_scores is None:
            ranked = f"{counted(len(self.positions), 'label')} are ranked by {self.model_name}"
        text = (
            f"{ranked}, which explain {self.labels.explained:.0%} of the labels' variance out of "
            "sample."
        )
        if self.unseen:
            text += f" The ranking does not see {listing(self.unseen, 4)}."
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
        return _by_ngrams(data, positions)
    if len(positions) < _FEWEST_SAMPLES:
        raise NotRanked(f"Ranking labels and outliers takes {_FEWEST_SAMPLES} samples or more.")
    try:
        pretrained = pretrained_vectors(data)
    except FeedlineError as error:
        raise NotRanked(f"Labels and outliers are not ranked. {error}") from None

    def vectors(rows: np.ndarray, name: str | None = None) -> np.ndarray:
        at = positions[rows]
        values = pretrained.at(at) if name is None else pretrained.by_input(at)[name]
        if not np.isfinite(values).all():
            raise NotRanked(
                f"Labels and outliers are not ranked: {pretrained.model_name} gives features "
                "that are not finite. See dataset.mean and dataset.std."
            )
        return of_length_one(values)

    stored = data.splits.index.targets[positions]
    judge = judge_for(data.target, stored) if data.target else None
    is_training = np.isin(positions, data.splits.positions["train"])
    pairs = {}
    # Texts that mean the same are what a class is made of, so only images are compared.
    images = {"", *(image.spec.name for image in data.inputs if image.has_pixels)}
    for name in filter(images.__contains__, pretrained.by_input(positions[:1])):
        of_image = partial(vectors, name=name)
        # A missing image has a vector of zeros, whose distance from all others is not usual.
        all_rows = np.arange(len(positions))
        has_it = np.concatenate(
            [
                of_image(all_rows[piece]).any(axis=1)
                for piece in pieces(len(positions), _SAMPLES_AT_ONCE)
            ]
        )
        sides = all_rows[has_it & is_training], all_rows[has_it & ~is_training]
        pairs[name] = positions[look_alikes(of_image, *sides)]
    direct = pretrained.parts.direct_inputs
    encoded = [spec for place, spec in enumerate(data.spec.inputs) if place not in direct]
    return Doubts(
        data,
        pretrained.model_name,
        positions,
        label_doubts(judge, vectors, stored) if judge else None,
        outlier_scores(vectors, len(positions)),
        pairs,
        _unseen(data, encoded),
    )


def _by_ngrams(data: Data, positions: np.ndarray) -> Doubts:
    ngrams = NgramVectors(data, text_fields(data.inputs))
    positions = positions[:: math.ceil(len(positions) / _MOST_RANKED_BY_NGRAMS) or 1]
    if not (ngrams.forms and data.target) or len(positions) < _FEWEST_SAMPLES:
        is_spatial = data.target and data.target.is_spatial
        raise NotRanked(_ADD_AN_ENCODER.format("outliers" if is_spatial else _BOTH_RANKINGS))
    stored = data.splits.index.targets[positions]
    judge = judge_for(data.target, stored)
    labels = None
    if judge:
        labels = label_doubts(
            judge, lambda rows: ngrams.at(positions[rows]), stored, is_strict=True
        )
    if labels is None or labels.explained < _LITTLE_EXPLAINED:
        remedy = _ADD_AN_ENCODER.format(_BOTH_RANKINGS)
        raise NotRanked(f"The texts' n-grams say too little of the labels. {remedy}")
    unseen = _unseen(data, [form.spec for form in ngrams.forms])
    return Doubts(data, "the texts' n-grams", positions, labels, None, {}, unseen)


def _unseen(data: Data, seen: list[InputSpec]) -> list[str]:
    fields = {spec.field for spec in seen}
    others = [spec for spec in data.spec.inputs if spec.field not in fields]
    return [name for spec in others for name in spec.column_names or [spec.field]]
