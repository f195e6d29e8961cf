"""A text field for `feedline check`: its lengths, its decoding, and whether it has the label."""

import re
import zlib
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from feedline.data.columns.rows import Rows
from feedline.data.fields.extras import AuditContext, FieldAudit
from feedline.data.fields.table.audit import explained_share
from feedline.data.fields.text.field import TextField
from feedline.data.fields.text.words import excerpt, normalised, word_count
from feedline.errors import counted, listing

#: Leaks are looked for in about this many texts, and in this many characters at each one's ends.
_SAMPLED_TEXTS, _SAMPLED_ENDS = 5000, 1000
_FEWEST_TEXTS = 20
#: A text repeats the label if it has its own label more often than another, by this share.
_NAMES_LABEL = 0.8
_EXAMPLES, _EXAMPLE_LENGTH, _PRINTED_EXAMPLES, _PRINTED_LENGTH = 8, 300, 3, 80
_QUANTILES = {"least": 0, "p5": 0.05, "median": 0.5, "p95": 0.95, "most": 1}
#: With a larger share cut, a warning names the key.
_MUCH_CUT = 0.1
_FOLLOWER = "[\x80-\xbf" + bytes(range(0x80, 0xA0)).decode("cp1252", "ignore") + "]"
#: UTF-8 that was read as Windows-1252 or Latin-1, or the mark of a byte that was lost.
_GARBLED = re.compile(f"[ÂÃÐÑØÙ]{_FOLLOWER}|[à-é](?!\xa0){_FOLLOWER}{{2}}|ð{_FOLLOWER}{{3}}|\ufffd")


class _Sampled(NamedTuple):
    position: int
    #: Normalised, and without the middle of a long one.
    text: str
    example: str


class TextAudit(FieldAudit):
    key_by_field = "texts"

    def __init__(self, field: TextField, context: AuditContext, *, is_only_field: bool) -> None:
        self._field, self._context, self._is_only_field = field, context, is_only_field
        self._lengths: dict[str, Counter[int]] = {"characters": Counter(), "words": Counter()}
        self._cut = Counter[str]()
        self._garbled, self._garbled_example = 0, ""
        self._sample_step = context.samples // _SAMPLED_TEXTS + 1
        self._sampled: list[_Sampled] = []
        self._count = 0

    def add(self, rows: Rows) -> None:
        texts = self._field.texts(rows)
        self._lengths["characters"].update(map(len, texts))
        self._lengths["words"].update(map(word_count, texts))
        for form in self._field.forms.values():
            self._cut[form.limit] += int(form.are_cut(rows).sum())
            if form.needs_transformer:
                tokens = self._lengths.setdefault("tokens", Counter())
                tokens.update(map(len, rows.columns[form.column]))
        for position, text in zip(rows.ids.tolist(), texts, strict=True):
            if not text.isascii() and (match := _GARBLED.search(text)):
                self._garbled += 1
                around = text[max(match.start() - 15, 0) : match.end() + 15]
                self._garbled_example = self._garbled_example or excerpt(around, _PRINTED_LENGTH)
            if self._count % self._sample_step == 0 and text.strip():
                example = excerpt(text, _EXAMPLE_LENGTH)
                self._sampled.append(_Sampled(position, normalised(_ends_of(text)), example))
            self._count += 1

    def findings(self) -> dict[str, Any]:
        context, count = self._context, self._count
        limit, cut = self._cut.most_common(1)[0]
        names_label, explains = self._names_label(), self._explains()
        threshold = context.leak_threshold or 1
        examples = self._sampled[:: len(self._sampled) // _EXAMPLES or 1][:_EXAMPLES]
        return {
            "name": self._field.name,
            "lengths": {unit: _distribution(counts) for unit, counts in self._lengths.items()},
            "empty": self._lengths["words"][0] / count,
            "cut": cut / count,
            "limit": limit,
            "garbled": self._garbled,
            "garbled_example": self._garbled_example or None,
            "names_label": names_label,
            "explains": explains,
            "leak": (names_label or 0) > _NAMES_LABEL or (explains or 0) > threshold,
            "examples": [
                {"id": position, "label": context.label_at(position), "text": example}
                for position, _, example in examples
            ],
        }

    def _names_label(self) -> float | None:
        """The share of texts that have their own label, less the share that have another's."""
        labelled = [
            (sampled.text, {normalised(name.replace("_", " ")) for name in names})
            for sampled in self._sampled
            if (names := self._context.names_at(sampled.position))
        ]
        if len(labelled) < _FEWEST_TEXTS:
            return None
        own, others = [], []
        partners = np.random.default_rng(0).permutation(len(labelled)).tolist()
        for (text, own_names), partner in zip(labelled, partners, strict=True):
            own.append(all(_mentions(text, name) for name in own_names))
            if other_names := labelled[partner][1] - own_names:
                others.append(all(_mentions(text, name) for name in other_names))
        return round(max(float(np.mean(own) - np.mean(others)), 0), 4) if others else None

    def _explains(self) -> float | None:
        """As for a table's column. That the only input decides the label is no leak."""
        context = self._context
        if self._is_only_field or context.leak_threshold is None:
            return None
        targets = context.targets[[sampled.position for sampled in self._sampled]]
        if targets.ndim != 1 or len(targets) < _FEWEST_TEXTS:
            return None
        values = np.array([zlib.crc32(sampled.text.encode()) for sampled in self._sampled])
        return explained_share(values, targets, context.has_classes)

    def describe(self, findings: dict[str, Any]) -> list[str]:
        lines = [f"{findings['empty']:.1%} empty; {findings['cut']:.1%} cut to {findings['limit']}"]
        for unit, lengths in findings["lengths"].items():
            lines.append(
                f"{unit}: {lengths['least']:,} to {lengths['most']:,}; median "
                f"{lengths['median']:,}; nine in ten have {lengths['p5']:,} to {lengths['p95']:,}"
            )
        bins = findings["lengths"]["words"]["histogram"].items()
        lines.append(f"texts by words: {listing([f'{span}: {count:,}' for span, count in bins])}")
        examples = findings["examples"]
        for example in examples[:: len(examples) // _PRINTED_EXAMPLES or 1][:_PRINTED_EXAMPLES]:
            label = "" if example["label"] is None else f"[{excerpt(example['label'], 30)}] "
            lines.append(label + excerpt(example["text"], _PRINTED_LENGTH))
        return lines

    def warnings(self, findings: dict[str, Any]) -> list[str]:
        name, warnings = self._field.name, []
        if findings["leak"]:
            reason = "the same text nearly always has the same label"
            if (findings["names_label"] or 0) > _NAMES_LABEL:
                reason = f"{findings['names_label']:.0%} of its texts contain their own label"
            remedy = "dataset.drop leaves it out."
            if self._is_only_field:
                remedy = "If new texts will not, take the labels out of these."
            warnings.append(f"{name} gives the target away: {reason}. {remedy}")
        if findings["empty"] == 1:
            warnings.append(f"{name} is empty in every sample. dataset.drop leaves it out.")
        if findings["cut"] > _MUCH_CUT:
            warnings.append(f"{findings['cut']:.0%} of {name} is cut to {findings['limit']}.")
        if findings["garbled"]:
            warnings.append(
                f"{name} has signs of wrong decoding in {counted(findings['garbled'], 'text')}, "
                f'such as "{findings["garbled_example"]}". The file was read, or once saved, in '
                "another encoding than its own."
            )
        return warnings


def _ends_of(text: str) -> str:
    if len(text) <= 2 * _SAMPLED_ENDS:
        return text
    return f"{text[:_SAMPLED_ENDS]} {text[-_SAMPLED_ENDS:]}"


def _mentions(text: str, name: str) -> bool:
    """As a whole word, where the script has blanks: the label 1 is not in 2015."""
    text = text.replace("_", " ")
    if name not in text:
        return False
    return re.search(f"(?<![a-z0-9]){re.escape(name)}(?![a-z0-9])", text) is not None


def _distribution(counts: Counter[int]) -> dict[str, Any]:
    """The quantiles, and a histogram whose bins double in width."""
    lengths = sorted(counts)
    up_to = np.cumsum([counts[length] for length in lengths])
    quantiles = {
        name: lengths[np.searchsorted(up_to, share * up_to[-1])]
        for name, share in _QUANTILES.items()
    }
    bins = Counter[int]()
    for length, count in counts.items():
        bins[length.bit_length()] += count
    histogram = {
        f"{2 ** (bits - 1)}-{2**bits - 1}" if bits > 1 else str(bits): bins[bits]
        for bits in range(min(bins), max(bins) + 1)
    }
    return quantiles | {"histogram": histogram}
