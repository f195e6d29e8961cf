"""Samples that share a text, and vectors of n-grams by which labels can be ranked."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from feedline.audit.duplicates import digest, equal_groups
from feedline.audit.neighbours import of_length_one
from feedline.data.columns.rows import Rows
from feedline.data.fields.text.field import TextField, text_fields
from feedline.data.fields.text.words import normalised, word_count
from feedline.data.loading.data import Data
from feedline.nn.fusion.encoders import holds_ngrams
from feedline.nn.fusion.tfidf import TfIdf

#: Beside other inputs, a shorter text repeats by chance, as the title "Love it" does.
_FEWEST_WORDS, _FEWEST_BYTES = 6, 30
#: Thai has no blanks to count words by, so this size is enough on its own.
_ENOUGH_BYTES = 60
#: The digest of a text that does not count.
_NONE = 0
#: The ridge's time grows with the square of this.
_SKETCH_WIDTH = 2048
_TEXTS_AT_ONCE = 128


class Group(NamedTuple):
    positions: np.ndarray
    #: Of several inputs, the one in which these samples agree.
    field: str | None = None
    #: False for one text of a pair, which has another label beside another partner.
    should_agree: bool = True


class SameTexts:
    """Compares texts without their case and their blanks, whatever the other inputs are."""

    def __init__(self, data: Data) -> None:
        self.fields = text_fields(data.inputs)
        self._has_only_text = sum(len(field.forms) for field in self.fields) == len(data.inputs)
        #: A column for all of a sample's texts together and, of several, one for each.
        self._digests: list[np.ndarray] = []

    def add(self, rows: Rows) -> None:
        if self.fields:
            of_fields = [map(normalised, field.texts(rows)) for field in self.fields]
            digests = list(map(self._digests_of, zip(*of_fields, strict=True)))
            self._digests.append(np.array(digests, np.uint64))

    def _digests_of(self, texts: tuple[str, ...]) -> list[int]:
        counts = any(texts) if self._has_only_text else _is_telling(" ".join(texts))
        digests = [digest("\n".join(texts).encode()) if counts else _NONE]
        if len(texts) > 1:
            digests += [digest(text.encode()) if _is_telling(text) else _NONE for text in texts]
        return digests

    def are_blank(self, count: int) -> np.ndarray:
        """Which samples have nothing at all, and so are no duplicates of each other."""
        if not (self.fields and self._has_only_text):
            return np.zeros(count, bool)
        return np.concatenate([digests[:, 0] for digests in self._digests]) == _NONE

    def groups(self, positions: np.ndarray, sides: np.ndarray) -> Iterator[Group]:
        """One text of several counts only across the split, since pairs often share a text."""
        names = [None, *(field.name for field in self.fields)]
        for name, digests in zip(names, np.concatenate(self._digests).T, strict=False):
            counted = positions[digests != _NONE]
            for group in equal_groups(digests[digests != _NONE]):
                if name is None or len(set(sides[counted[group]]) - {""}) > 1:
                    yield Group(counted[group], name, should_agree=name is None)

    def in_training(self, sides: np.ndarray) -> dict[str, dict[str, int]]:
        """For each field and held-out split, how many of its texts a training sample has too."""
        columns = np.concatenate(self._digests).T[-len(self.fields) :]
        counts = {}
        for field, digests in zip(self.fields, columns, strict=True):
            is_known = np.isin(digests, digests[sides == "train"]) & (digests != _NONE)
            counts[field.name] = {
                side: int(is_known[sides == side].sum())
                for side in ("val", "test")
                if (sides == side).any()
            }
        return counts


def _is_telling(text: str) -> bool:
    size = len(text.encode())
    return size >= _ENOUGH_BYTES or (size >= _FEWEST_BYTES and word_count(text) >= _FEWEST_WORDS)


class NgramVectors:
    """The TF-IDF of a sample's texts in a dense vector, where n-grams share places with signs."""

    def __init__(self, data: Data, fields: list[TextField]) -> None:
        self._data = data
        forms = (form for field in fields for form in field.forms.values())
        self.forms = [form for form in forms if holds_ngrams(form.spec)]
        self._tfidf = TfIdf(self.forms[0].spec) if self.forms else None

    def at(self, positions: np.ndarray) -> np.ndarray:
        """`positions` ascend."""
        pieces = map(self._of_rows, self._data.access.rows(positions, _TEXTS_AT_ONCE))
        return of_length_one(np.concatenate(list(pieces)))

    def _of_rows(self, rows: Rows) -> np.ndarray:
        assert self._tfidf
        vectors = torch.zeros(len(rows), _SKETCH_WIDTH)
        for number, form in enumerate(self.forms):
            bag = self._tfidf(torch.from_numpy(form.assemble(rows, None, self._data.source.locate)))
            # A word has another place in each field.
            places = bag.indices + number * _SKETCH_WIDTH // len(self.forms)
            signs = 1 - 2 * (places // _SKETCH_WIDTH % 2)
            # Even an empty text has an n-gram: the blanks at its ends.
            is_filled = torch.tensor([[bool(text.strip())] for text in form.texts(rows)])
            vectors.scatter_add_(1, places % _SKETCH_WIDTH, bag.weights * signs * is_filled)
        return vectors.numpy()
