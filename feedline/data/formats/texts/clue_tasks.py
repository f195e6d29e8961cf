"""CLUE's classification tasks: the keys of each, and the texts that a record gives."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Record = Mapping[str, Any]
ID_KEYS = ("id", "idx")
#: An early release of cmnli has the second.
LABEL_KEYS = ("label", "gold_label")
DESCRIPTION_KEYS = ("label_desc", "label_des")
_VOTES = tuple(f"label{number}" for number in range(5))
#: Why each of the other keys is no input.
WHY_LEFT_OUT = {
    **dict.fromkeys(DESCRIPTION_KEYS, "it repeats the label"),
    **dict.fromkeys(_VOTES, "the annotators' votes on the label"),
    **dict.fromkeys(("keywords", "level", "genre", "prem_id"), "the test file may lack it"),
}
#: Where the annotators did not agree, the label is a dash.
_NO_LABEL = ("-", "")
_CHINESE = re.compile("[\u4e00-\u9fff]")
_INFERENCES = {"entailment", "neutral", "contradiction"}


@dataclass(frozen=True)
class ClueTask:
    name: str
    #: The keys that the texts are made of.
    keys: tuple[str, ...]
    #: The names of those texts.
    texts: tuple[str, ...]
    make_texts: Callable[[Record], list[str]] | None = None

    def texts_of(self, record: Record) -> list[str]:
        """A record of another shape raises `KeyError`, `TypeError` or `ValueError`."""
        if self.make_texts:
            return self.make_texts(record)
        return [_text(record[key]) for key in self.keys]


def _text(value: object) -> str:
    if not isinstance(value, str | None):
        raise TypeError(f"{str(value)[:40]} is no text")
    return value or ""


def _abstract_and_keywords(record: Record) -> list[str]:
    keywords = record["keyword"]
    joined = keywords if isinstance(keywords, str) else " ".join(map(_text, keywords))
    return [_text(record["abst"]), joined]


def _marked_and_resolved(record: Record) -> list[str]:
    """The text with `_noun_` and `[pronoun]` marked, and with the noun in the pronoun's place."""
    text, target = _text(record["text"]), record["target"]
    noun, pronoun = _span(text, target, "span1"), _span(text, target, "span2")
    marks = [(noun.stop, "_"), (pronoun.stop, "]"), (noun.start, "_"), (pronoun.start, "[")]
    marked = text
    # From the end, so that each place still holds. At one place, a span closes before one opens.
    marks.sort(key=lambda item: item[0])
    for place, mark in reversed(marks):
        marked = marked[:place] + mark + marked[place:]
    return [marked, text[: pronoun.start] + text[noun] + text[pronoun.stop :]]


def _span(text: str, target: Record, name: str) -> slice:
    """Where the index is off, the nearest place that has the words is taken."""
    words, index = _text(target[f"{name}_text"]), int(target[f"{name}_index"])
    starts = [match.start() for match in re.finditer(f"(?={re.escape(words)})", text)]
    if not starts:
        raise ValueError(f"the text lacks its {name}_text, {words[:40]}")
    start = min(starts, key=lambda start: abs(start - index))
    return slice(start, start + len(words))


_ONE, _PAIR = ("sentence",), ("sentence1", "sentence2")
TASKS = {
    task.name: task
    for task in (
        ClueTask("tnews", _ONE, _ONE),
        ClueTask("iflytek", _ONE, _ONE),
        ClueTask("afqmc", _PAIR, _PAIR),
        ClueTask("ocnli", _PAIR, _PAIR),
        ClueTask("cmnli", _PAIR, _PAIR),
        ClueTask("csl", ("abst", "keyword"), ("abst", "keyword"), _abstract_and_keywords),
        ClueTask("wsc", ("text", "target"), ("marked", "resolved"), _marked_and_resolved),
    )
}


def task_of(records: Sequence[Record]) -> ClueTask | None:
    """By the keys and, for tasks that share theirs, by the labels."""
    keys = {key for record in records for key in record}
    fitting = [name for name, task in TASKS.items() if keys.issuperset(task.keys)]
    if "afqmc" in fitting:
        if keys & {"prem_id", "level", *_VOTES}:
            return TASKS["ocnli"]
        return TASKS["cmnli" if _INFERENCES.intersection(map(label_of, records)) else "afqmc"]
    if "tnews" in fitting:
        return TASKS["iflytek" if "label_des" in keys and "keywords" not in keys else "tnews"]
    return TASKS[fitting[0]] if fitting else None


def are_as_published(records: Sequence[Record]) -> bool:
    """Other benchmarks have the same keys, but are not in Chinese, or have further ones."""
    task = task_of(records)
    if task is None:
        return False
    keys = {key for record in records for key in record}
    are_known = keys <= {*task.keys, *ID_KEYS, *LABEL_KEYS, *WHY_LEFT_OUT}
    # One sentence and a label could be any corpus.
    is_telling = task.keys != _ONE or not keys.isdisjoint(DESCRIPTION_KEYS)
    in_chinese = sum(bool(_CHINESE.search(str(record.get(task.keys[0])))) for record in records)
    has_scores = any("." in label_of(record) for record in records)
    return are_known and is_telling and not has_scores and 2 * in_chinese > len(records)


def label_of(record: Record) -> str:
    """The same for 108 and "108", and for true and "true". It is empty where there is none."""
    label = next((record[key] for key in LABEL_KEYS if record.get(key) is not None), "")
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    text = str(label).lower() if isinstance(label, bool) else str(label).strip()
    return "" if text in _NO_LABEL else text
