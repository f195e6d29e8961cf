"""What an explanation has found, and the ranking that follows from it."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from feedline.data.fields.explained import Cell
from feedline.data.fields.text.words import Span
from feedline.inference.explain.columns import Column, Columns

#: A word's mean effect counts this many samples without any, so that a rare one must do more.
_DOUBT = 3
_MOST_TOP_WORDS = 30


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


class Word(NamedTuple):
    #: In lower case.
    text: str
    #: Each place where it stands.
    spans: list[Span]
    #: How far the answer falls without it: in log-odds, or in the target's units.
    effect: float


class ExplainedText(NamedTuple):
    input: str
    answer: str
    #: As much of it as the model reads.
    text: str
    words: list[Word]
    is_cut: bool
    #: How many different words of a long text were only tried in groups.
    untried: int


class TopWord(NamedTuple):
    text: str
    #: Its mean effect over the samples that have it.
    effect: float
    samples: int

    @property
    def strength(self) -> float:
        return self.effect * self.samples / (self.samples + _DOUBT)


@dataclass
class WordTally:
    """Each word's effects on each answer, over many samples."""

    samples: int = 0
    #: Of exactly two classes, the one that gains what the other loses.
    opposites: dict[str, str] = field(default_factory=dict)
    _effects: dict[tuple[str, str, str], list[float]] = field(default_factory=dict)

    def add(self, texts: list[ExplainedText]) -> None:
        self.samples += 1
        for text in texts:
            for word in text.words:
                key = text.answer, text.input, word.text
                self._effects.setdefault(key, []).append(word.effect)

    def top(self, are_classes: bool) -> dict[tuple[str, str], list[TopWord]]:
        """By the class, or the higher or lower value, that they speak for, and by their input."""
        words: dict[tuple[str, str], list[TopWord]] = defaultdict(list)
        for (answer, name, text), effects in self._effects.items():
            mean = sum(effects) / len(effects)
            if are_classes:
                heading = answer if mean > 0 else self.opposites.get(answer)
            else:
                heading = f"{'higher' if mean > 0 else 'lower'} {answer}"
            if mean and heading is not None:
                words[heading, name].append(TopWord(text, abs(mean), len(effects)))
        return {
            key: sorted(words[key], key=lambda word: -word.strength)[:_MOST_TOP_WORDS]
            for key in sorted(words)
        }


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
    texts: list[ExplainedText] = field(default_factory=list)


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
    #: Each field's, by the place of its first form among the model's inputs.
    input_names: dict[int, str] = field(default_factory=dict)
    gives_probabilities: bool = False
    samples: list[ExplainedSample] = field(default_factory=list)
    #: None where the only input is a picture or a text.
    columns: Columns | None = None
    #: The background, in words.
    background: str = ""
    #: For each shuffle, each column's loss of score. Without labels there are none.
    score_losses: list[np.ndarray] = field(default_factory=list)
    score_name: str = ""
    scored_samples: int = 0
    #: Of every column, where there are too many to tell them all apart.
    sensitivities: dict[Column, float] = field(default_factory=dict)
    word_tally: WordTally = field(default_factory=WordTally)
    notes: list[str] = field(default_factory=list)

    @property
    def top_words(self) -> dict[tuple[str, str], list[TopWord]]:
        return self.word_tally.top(self.gives_probabilities)

    @property
    def has_several_texts(self) -> bool:
        return len({text.input for text in self.samples[0].texts}) > 1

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
        shares = (sizes / (sizes.sum() or 1)).tolist()
        return [(name, shares[place]) for place, name in self.input_names.items()]


def decimals_for(largest: float) -> int:
    """As many as show three digits of the largest of some numbers."""
    if not largest or not math.isfinite(largest):
        return 3
    return min(max(2 - math.floor(math.log10(abs(largest))), 0), 12)
