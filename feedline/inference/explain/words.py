"""Which words a model goes by: each is taken out of the text, and the model is asked again."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from feedline.data.columns.rows import Rows
from feedline.data.fields.text.field import TextField, text_fields
from feedline.data.fields.text.words import Span, WordFinder, normalised
from feedline.data.loading.data import Data
from feedline.inference.explain.findings import ExplainedText, Word
from feedline.inference.explain.model import Model
from feedline.inference.explain.samples import Samples, drawn

#: How many altered copies of a text are tried in a round, for n-grams and for an encoder.
_COPIES, _COPIES_IF_DEEP = 256, 64
#: The words that speak for a class are from about this many characters of altered copies.
_CHARACTERS, _CHARACTERS_IF_DEEP = 20_000_000, 200_000
_MOST_SAMPLES = 1000
_CHARACTERS_AT_ONCE = 2**17
#: Each round keeps one of this many groups.
_NARROWING = 4
_TEXTS_TO_FIND_WORDS_IN, _CHARACTERS_TO_FIND_WORDS_IN = 2000, 500


class WordExplainer:
    def __init__(self, model: Model, datas: Sequence[Data], positions: np.ndarray) -> None:
        """`positions` are those of all samples that might be explained."""
        self._model = model
        #: For each text, its field in each run, since each has a vocabulary of its own.
        self._fields = list(zip(*(text_fields(data.inputs) for data in datas), strict=True))
        self._is_deep = any(of_runs[0].needs_transformer for of_runs in self._fields)
        self._characters_tried = self._samples_explained = 0
        self._finder = WordFinder(
            text[:_CHARACTERS_TO_FIND_WORDS_IN]
            for rows in datas[0].access.rows(drawn(positions, _TEXTS_TO_FIND_WORDS_IN), 256)
            for of_runs in self._fields
            for text in of_runs[0].texts(rows)
        )

    def affordable_samples(self) -> int:
        """Going by the lengths of those that were explained so far."""
        budget = _CHARACTERS_IF_DEEP if self._is_deep else _CHARACTERS
        return min(budget * self._samples_explained // (self._characters_tried + 1), _MOST_SAMPLES)

    def explain(self, sample: Samples, row: Rows, places: Tensor) -> list[ExplainedText]:
        """Each text of one sample, for each of the answers at these places."""
        self._samples_explained += 1
        return [
            text for of_runs in self._fields for text in self._text(sample, row, of_runs, places)
        ]

    def _text(
        self, sample: Samples, row: Rows, of_runs: Sequence[TextField], places: Tensor
    ) -> Iterator[ExplainedText]:
        (whole,) = of_runs[0].texts(row)
        text = whole[: _length_read(of_runs[0], row, whole)]
        # A word goes wherever it stands. Otherwise a second one would hide what the first does.
        spans_of: dict[str, list[Span]] = {}
        for start, stop in self._finder.spans(text):
            spans_of.setdefault(normalised(text[start:stop]), []).append((start, stop))

        def effects_of(groups: Sequence[Sequence[str]]) -> Tensor:
            removed = ([span for word in group for span in spans_of[word]] for group in groups)
            copies = [text, *(_without(text, spans) for spans in removed)]
            scores = self._scores(sample, of_runs, copies)[:, places]
            return scores[0] - scores[1:]

        # Of too many words, groups are tried first, and only the strongest are looked into.
        words, most = list(spans_of), _COPIES_IF_DEEP if self._is_deep else _COPIES
        while len(words) > most:
            groups = [part.tolist() for part in np.array_split(np.array(words, object), most // 2)]
            sizes = effects_of(groups).abs()
            strengths = (sizes / sizes.amax(0).clamp(min=1e-12)).amax(1)
            strongest = strengths.argsort(descending=True, stable=True)[: len(groups) // _NARROWING]
            words = [word for index in sorted(strongest.tolist()) for word in groups[index]]
        effects = effects_of([[word] for word in words])
        for place, of_answer in zip(places.tolist(), effects.T.tolist(), strict=True):
            yield ExplainedText(
                of_runs[0].name,
                self._model.names[place],
                text,
                list(map(Word, words, map(spans_of.__getitem__, words), of_answer)),
                is_cut=len(text) < len(whole),
                untried=len(spans_of) - len(words),
            )

    def _scores(self, sample: Samples, of_runs: Sequence[TextField], texts: list[str]) -> Tensor:
        """The sample with each of these texts in the field's place, in all of its forms."""
        self._characters_tried += sum(map(len, texts))
        at_once = min(_CHARACTERS_AT_ONCE // (len(texts[0]) + 1) + 1, self._model.batch_size)
        scores = []
        for start in range(0, len(texts), at_once):
            piece = texts[start : start + at_once]
            copies = sample.take(torch.zeros(len(piece), dtype=torch.int64))
            for field, inputs in zip(of_runs, copies.inputs, strict=True):
                for place, form in field.forms.items():
                    inputs[place] = torch.from_numpy(form.indices_of(piece)).to(inputs[place])
            scores.append(self._model.scores(copies))
        return torch.cat(scores)


def _length_read(field: TextField, row: Rows, text: str) -> int:
    """How much of a text the model reads. The rest must not move up when a word is taken out."""
    if not all(form.are_cut(row)[0] for form in field.forms.values()):
        return len(text)
    wholes = [(form, form.indices_of([text])) for form in field.forms.values()]

    def is_enough(length: int) -> bool:
        start = [text[:length]]
        return all(np.array_equal(form.indices_of(start), whole) for form, whole in wholes)

    return bisect_left(range(len(text)), True, key=is_enough)


def _without(text: str, spans: list[Span]) -> str:
    pieces, kept_from = [], 0
    for start, stop in sorted(spans):
        pieces.append(text[kept_from:start])
        kept_from = stop
    # A blank keeps the neighbours of a hyphen apart, but two would be a token to some encoders.
    rest = [*pieces, text[kept_from:]]
    return " ".join(filter(None, (piece.strip(" ") for piece in rest)))
