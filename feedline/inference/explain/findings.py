"""What an explanation has found, and the ranking that follows from it."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from feedline.data.fields.explained import Cell
from feedline.inference.explain.columns import Column, Columns


class Account(NamedTuple):
    """One answer of one sample: the base value and the contributions add up to the prediction."""

    #: The cells that say which prediction it is, as `feedline predict` has them.
    keys: list[Any]
    answer: str
    base: float
    prediction: float
    contributions: np.ndarray


class HeatMap(NamedTuple):
    input: str
    #: The answer that red raises. None for several at once, where red is what they depend on.
    answer: str | None
    method: str
    #: Below the output folder.
    file: str
    #: A JPEG in base64, if the page shows this sample.
    thumbnail: str | None


@dataclass
class ExplainedSample:
    id: Any
    #: Its id, shortened for a caption.
    title: str
    fold: str | None
    #: In words. The target is empty where it is not known.
    prediction: str
    target: str
    cells: list[Cell] = field(default_factory=list)
    accounts: list[Account] = field(default_factory=list)
    heat_maps: list[HeatMap] = field(default_factory=list)


class Importance(NamedTuple):
    column: Column
    #: The loss of score and its deviation between shuffles or, without labels, the last again.
    importance: float
    spread: float | None
    mean_contribution: float


@dataclass
class Findings:
    """The folds of a cross-validation add to the same findings, one after the other."""

    run: str
    #: What the samples are, such as "validation samples", and how many there were to draw from.
    source: str = ""
    available: int = 0
    key_columns: list[str] = field(default_factory=list)
    input_names: list[str] = field(default_factory=list)
    gives_probabilities: bool = False
    samples: list[ExplainedSample] = field(default_factory=list)
    #: None where the only input is a picture.
    columns: Columns | None = None
    #: The background, in words.
    background: str = ""
    #: For each shuffle, each column's loss of score. Without labels there are none.
    score_losses: list[np.ndarray] = field(default_factory=list)
    score_name: str = ""
    scored_samples: int = 0
    #: Of every column, where there are too many to tell them all apart.
    sensitivities: dict[Column, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def accounts(self) -> list[Account]:
        return [account for sample in self.samples for account in sample.accounts]

    @property
    def has_score(self) -> bool:
        return bool(self.score_losses) and bool(np.isfinite(self.score_losses).all())

    @property
    def about_importance(self) -> str:
        if not self.has_score:
            return "the mean size of each column's contributions"
        return (
            f"how much worse {self.score_name} is on {self.scored_samples:,} samples with the "
            "column shuffled"
        )

    def ranking(self) -> list[Importance]:
        """The most important column first, and those that stand for several last."""
        if self.columns is None:
            return []
        sizes = np.abs([account.contributions for account in self.accounts]).mean(0).tolist()
        values, spreads = sizes, [None] * len(sizes)
        if self.has_score:
            losses = np.array(self.score_losses)
            values, spreads = losses.mean(0).tolist(), losses.std(0, ddof=1).tolist()
        rows = map(Importance, self.columns.all, values, spreads, sizes)
        return sorted(
            rows,
            key=lambda row: (row.column.own_index is None, -row.importance, -row.mean_contribution),
        )

    def shares(self) -> list[tuple[str, float]]:
        """Of several inputs, each one's share in moving the predictions from the base value."""
        if self.columns is None or len(self.input_names) < 2:
            return []
        inputs = [column.input for column in self.columns.all]
        by_input = [np.bincount(inputs, account.contributions) for account in self.accounts]
        sizes = np.abs(by_input).mean(0)
        return list(zip(self.input_names, (sizes / (sizes.sum() or 1)).tolist(), strict=True))


def decimals_for(largest: float) -> int:
    """As many as show three digits of the largest of some numbers."""
    if not largest or not math.isfinite(largest):
        return 3
    return min(max(2 - math.floor(math.log10(abs(largest))), 0), 12)
