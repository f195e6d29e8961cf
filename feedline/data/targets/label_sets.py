"""Any number of labels for each sample, from a list in one text or from a column for each."""

import re
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from feedline.config.schema import DatasetConfig
from feedline.data.columns.positions import pieces, values_at
from feedline.data.columns.rows import Column
from feedline.data.source import Field
from feedline.data.spec import DataSpec
from feedline.data.targets.base import AS_ASKED, WIDE_PIECE, SplitFacts, TargetCodec, ValueMap
from feedline.data.targets.label_forms import LABEL_SEPARATOR, LabelForm
from feedline.data.targets.stored import StoredTargets, class_order
from feedline.errors import FeedlineError, listing

_MARKS = (LABEL_SEPARATOR, ",", ";", "|")
_FLAGS = "each holds 0 or 1"
#: What stands around a label when a Python list is written as text.
_WRAPPING = re.compile(r"""^[\s\['"]+|[\s\]'"]+$""")


@dataclass(frozen=True, kw_only=True)
class LabelSetTarget(TargetCodec):
    """It encodes to a row of 0 and 1, with a column for each label."""

    label_form = LabelForm.LABEL_LIST
    is_stratified = True

    #: The list that each code stands for, as it was written.
    texts: list[str] = field(default_factory=list)

    @classmethod
    def example(cls, count: int, random: np.random.Generator) -> dict[Field, Column]:
        label_lists = random.choice(["a", "b", "a,b", "b,c"], count).tolist()
        return {Field("labels", "labels", "target"): label_lists}

    @classmethod
    def is_declared_by(cls, target: Field, has_image: bool) -> bool:
        return target.kind == "labels"

    @classmethod
    def recognises(cls, stored: StoredTargets) -> str | None:
        if cls.is_declared_by(stored.field, has_image=False):
            return "some samples have several"
        return _FLAGS if stored.are_flags and not stored.are_one_hot else None

    @classmethod
    def class_names(cls, stored: StoredTargets) -> list[str]:
        return [*stored.field.names, *sorted(set[str]().union(*_label_sets(stored.labels)))]

    @classmethod
    def fit(cls, stored: StoredTargets, config: DatasetConfig, reason: str | None) -> Self:
        name = stored.field.name
        if stored.are_rows:
            _check_flags(stored)
            labels = stored.column_names
            return cls(name=name, reason=_FLAGS, classes=labels, columns=labels)
        if stored.are_numbers:
            raise FeedlineError(
                f"dataset.task=multilabel needs several labels in {name}, or a column for "
                "each: 'dataset.target=[a,b,c]'"
            )
        sets = _label_sets(stored.labels)
        trained_on = list({label for code in stored.distinct() for label in sets[int(code)]})
        labels = [trained_on[index] for index in class_order(trained_on)]
        return cls(
            name=name,
            reason=reason or AS_ASKED,
            classes=labels,
            columns=labels,
            value_map=ValueMap.of_sets(sets, labels),
            texts=stored.labels,
        )

    def strata(self, stored: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Each sample's rarest label."""
        rarity = 1 / np.maximum(self.class_counts(values_at(stored, positions)), 1)
        strata = np.empty(len(positions), np.min_scalar_type(len(self.classes)))
        for piece in pieces(len(positions), WIDE_PIECE):
            strata[piece] = (self.encode(stored[positions[piece]]) * rarity).argmax(1)
        return strata

    def check_split(self, facts: SplitFacts) -> list[str]:
        counts = zip(self.classes, facts.class_counts, strict=True)
        if absent := [label for label, count in counts if not count]:
            return [f"No training sample has the label {listing(absent)}."]
        return []

    def for_trained_run(self, trained: DataSpec) -> Self:
        if self.value_map is None:
            return super().for_trained_run(trained)
        whole_texts = [{_WRAPPING.sub("", text)} - {""} for text in self.texts]
        known = list(trained.classes)
        if not set(self.classes) <= set(known) and set[str]().union(*whole_texts) <= set(known):
            # No sample here has two labels, so a blank in one was taken to part two.
            value_map = ValueMap.of_sets(whole_texts, known)
            return replace(self, classes=known, columns=known, value_map=value_map)
        # Lists need not mention every label that the run knows.
        return self.with_columns_of(trained)


def _check_flags(stored: StoredTargets) -> None:
    if not stored.are_flags:
        rows = stored.complete_rows
        raise FeedlineError(
            f"dataset.task=multilabel needs 0 or 1 in each column, but {stored.field.name} holds "
            f"{rows[~np.isin(rows, (0, 1))][0]:g}."
        )


def _label_sets(texts: list[str]) -> list[set[str]]:
    """Each text cut at the first of these marks that any text has, or else at blanks."""
    separator = next((mark for mark in _MARKS if any(mark in text for text in texts)), None)
    return [{_WRAPPING.sub("", label) for label in text.split(separator)} - {""} for text in texts]
