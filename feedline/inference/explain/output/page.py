"""The findings as one HTML page that needs no other file."""

import re
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from feedline.data.fields.explained import Cell
from feedline.errors import counted
from feedline.inference.explain.columns import Column
from feedline.inference.explain.findings import Account, ExplainedText, Findings, decimals_for
from feedline.reporting.pages import rendering

MOST_PICTURES = 60
_MOST_ACCOUNTS, _MOST_RANKED, _MOST_EFFECTS = 100, 50, 6
_COLUMNS_OF_A_SAMPLE, _MOST_CATEGORIES, _MOST_DOTS = 7, 8, 500
_LONGEST_VALUE = 60
_MOST_WORD_LISTS, _WORDS_IN_A_LIST = 100, 12
#: A word that does less than this share of what the sample's strongest does stays plain.
_FAINTEST = 0.05


class Piece(NamedTuple):
    """Of a text. What stands between its highlighted words has no effect."""

    text: str
    effect: float = 0


class Bar(NamedTuple):
    name: str
    value: str
    size: float


def render(findings: Findings) -> str:
    ranking, accounts = findings.ranking(), findings.accounts
    # Contributions to different classes or targets do not belong on one axis.
    answers = {account.answer for account in accounts}
    strongest = [row.column for row in ranking if row.column.own_index is not None][:_MOST_EFFECTS]
    effects = [_effect(findings, column) for column in strongest] if len(answers) == 1 else []
    largest: dict[str, float] = defaultdict(float)
    for account in accounts:
        unit = "" if findings.gives_probabilities else account.answer
        largest[unit] = max(largest[unit], np.abs(account.contributions).max())
    most_shown = max(_MOST_ACCOUNTS // max(len(findings.samples[0].accounts), 1), 1)
    return rendering.render(
        "inference/explain/output/page.html",
        fixed=_fixed,
        short=_short,
        pieces=_pieces,
        top_words={
            heading: words[:_WORDS_IN_A_LIST]
            for heading, words in list(findings.top_words.items())[:_MOST_WORD_LISTS]
        },
        findings=findings,
        ranking=ranking[:_MOST_RANKED],
        unranked=max(len(ranking) - _MOST_RANKED, 0),
        answers=sorted(answers),
        effects=[effect for effect in effects if effect],
        samples=[
            sample
            for sample in findings.samples[:most_shown]
            if all(heat_map.thumbnail for heat_map in sample.heat_maps)
        ],
        bars=lambda sample, account: _bars(findings, sample.cells, account),
        largest=lambda account: largest["" if findings.gives_probabilities else account.answer],
    )


def _fixed(value: float, largest: float, sign: str = "") -> str:
    return f"{value:{sign}z,.{decimals_for(largest)}f}"


def _short(text: str) -> str:
    """contributions.csv has the whole value."""
    if re.fullmatch(r"-?\d{1,7}\.\d{7,}", text):
        return f"{float(text):.7g}"
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…"


def _pieces(text: ExplainedText, all_texts: list[ExplainedText]) -> tuple[list[Piece], float]:
    """With the largest effect on that answer in any of the sample's texts."""
    of_answer = (other for other in all_texts if other.answer == text.answer)
    largest = max((abs(word.effect) for other in of_answer for word in other.words), default=0)
    strong = (word for word in text.words if abs(word.effect) > _FAINTEST * largest)
    pieces, plain_from = [], 0
    for (start, stop), effect in sorted((at, word.effect) for word in strong for at in word.spans):
        pieces += [Piece(text.text[plain_from:start]), Piece(text.text[start:stop], effect)]
        plain_from = stop
    return [*pieces, Piece(text.text[plain_from:])], largest


def _bars(findings: Findings, cells: list[Cell], account: Account) -> list[Bar]:
    """A sample's largest contributions, and the sum of the rest."""
    assert findings.columns
    sizes = account.contributions
    order = np.argsort(-np.abs(sizes), kind="stable").tolist()
    named = [index for index in order if findings.columns.all[index].own_index is not None]
    shown = named if len(order) <= _COLUMNS_OF_A_SAMPLE + 1 else named[:_COLUMNS_OF_A_SAMPLE]
    # A text stands above these bars in full.
    columns = findings.columns.all
    values = ["" if _is_text(findings, columns[at]) else cells[at].text for at in shown]
    bars = [
        Bar(columns[at].name, value, sizes[at]) for at, value in zip(shown, values, strict=True)
    ]
    if others := len(findings.sensitivities or order) - len(shown):
        bars.append(Bar(counted(others, "other column"), "", sizes.sum() - sizes[shown].sum()))
    return bars


def _is_text(findings: Findings, column: Column) -> bool:
    name = findings.input_names[column.input]
    return any(text.input == name for text in findings.samples[0].texts)


def _effect(findings: Findings, column: Column) -> dict[str, Any] | None:
    """A column's contributions against its values: dots for numbers, or a bar for each value."""
    assert findings.columns
    index = findings.columns.all.index(column)
    pairs = [
        (sample.cells[index], float(sample.accounts[0].contributions[index]))
        for sample in findings.samples
    ]
    by_text = defaultdict(list)
    for cell, size in pairs:
        by_text[cell.text].append(size)
    if len(by_text) < 2 or _is_text(findings, column):
        return None
    largest = max(abs(size) for _, size in pairs) or 1
    effect = {"name": column.name, "largest": largest}
    dots = sorted((cell.number, size, cell.text) for cell, size in pairs if cell.number is not None)
    if len(by_text) > 2 and dots and dots[0][0] < dots[-1][0]:
        (low, _, first), (high, _, last) = dots[0], dots[-1]
        shown = dots[:: len(dots) // _MOST_DOTS + 1]
        shares = [((number - low) / (high - low), size / largest) for number, size, _ in shown]
        return effect | {"dots": shares, "first": first, "last": last}
    commonest = sorted(by_text, key=lambda text: -len(by_text[text]))[:_MOST_CATEGORIES]
    bars = [
        Bar(text or "(blank)", counted(len(by_text[text]), "sample"), float(np.mean(by_text[text])))
        for text in commonest
    ]
    return effect | {"bars": sorted(bars, key=lambda bar: -bar.size)}
