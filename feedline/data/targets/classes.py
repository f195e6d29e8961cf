"""One class for each sample, from labels, from a few whole numbers, or from one-hot rows."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from feedline.config.schema import DatasetConfig
from feedline.data.columns.categories import Vocabulary
from feedline.data.columns.positions import pieces
from feedline.data.columns.rows import Column
from feedline.data.source import Field
from feedline.data.spec import DataSpec
from feedline.data.targets.base import (
    AS_ASKED,
    SplitFacts,
    TargetCodec,
    ValueMap,
    indices_in_trained,
)
from feedline.data.targets.label_forms import LabelForm
from feedline.data.targets.stored import MOST_NUMBERS_AS_CLASSES, StoredTargets, class_order
from feedline.errors import FeedlineError, listing

log = logging.getLogger(__name__)
_ONE_HOT = "it is one-hot"


@dataclass(frozen=True, kw_only=True)
class ClassTarget(TargetCodec):
    label_form = LabelForm.ONE_LABEL
    is_stratified = True
    has_one_class = True
    leak_threshold = 0.93

    is_one_hot: bool = False
    #: `dataset.positive`, as the user wrote it.
    positive: str | None = None

    @classmethod
    def example(cls, count: int, random: np.random.Generator) -> dict[Field, Column]:
        return {Field("class", "categories", "target"): random.integers(0, 3, count)}

    @classmethod
    def recognises(cls, stored: StoredTargets) -> str | None:
        if stored.are_rows:
            return _ONE_HOT if stored.are_one_hot else None
        if not stored.are_numbers:
            return "it holds labels"
        distinct = stored.distinct(MOST_NUMBERS_AS_CLASSES)
        if len(distinct) > MOST_NUMBERS_AS_CLASSES or (distinct != np.rint(distinct)).any():
            return None
        return f"it holds only {len(distinct)} different whole numbers"

    @classmethod
    def fit(cls, stored: StoredTargets, config: DatasetConfig, reason: str | None) -> Self:
        name = stored.field.name
        if stored.are_rows:
            if not stored.are_one_hot:
                raise FeedlineError(f"{name} has several numbers per sample, and is not one-hot.")
            indices = np.arange(stored.values.shape[1])
            return cls(
                name=name,
                reason=_ONE_HOT,
                classes=stored.column_names,
                value_map=ValueMap(indices, indices),
                is_one_hot=True,
                positive=config.positive,
            )
        distinct = stored.distinct()
        texts = [stored.text_of(value) for value in distinct.tolist()]
        order = class_order(texts)
        value_map = ValueMap(distinct, np.argsort(order))
        if not stored.are_numbers and len(distinct) < len(stored.labels):
            value_map = _with_other_spellings(value_map, stored.labels)
        return cls(
            name=name,
            reason=reason or AS_ASKED,
            classes=[stored.class_name(texts[index]) for index in order],
            value_map=value_map,
            positive=config.positive,
        )

    def encode(self, stored: np.ndarray) -> np.ndarray:
        """Class indices."""
        return self.mapped(stored.argmax(axis=1) if stored.ndim > 1 else stored)

    def class_counts(self, stored: Iterable[np.ndarray]) -> list[int]:
        counts = np.zeros(len(self.classes), np.int64)
        for values in filter(len, stored):
            counts += np.bincount(self.encode(values), minlength=len(counts))
        return counts.tolist()

    def strata(self, stored: np.ndarray, positions: np.ndarray) -> np.ndarray:
        strata = np.empty(len(positions), np.min_scalar_type(len(self.classes)))
        for piece in pieces(len(positions)):
            strata[piece] = self.encode(stored[positions[piece]])
        return strata

    def complete_spec(self, spec: DataSpec) -> DataSpec:
        if self.positive is None:
            return spec
        if len(self.classes) != 2:
            raise FeedlineError(
                f"dataset.positive names one of two classes, but {self.name} has "
                f"{len(self.classes):,}. With more, each metric is the mean over the classes."
            )
        index = Vocabulary(self.classes).find(self.positive)
        if index is None:
            raise FeedlineError(
                f"dataset.positive={self.positive} is no class. There are {listing(self.classes)}."
            )
        return replace(spec, positive=index)

    def label(self, encoded: np.ndarray) -> str:
        return self.classes[int(encoded)]

    def for_trained_run(self, trained: DataSpec) -> Self:
        assert self.value_map
        indices = np.array(indices_in_trained(self.classes, trained.classes, "classes"))
        value_map = ValueMap(self.value_map.stored, indices[self.value_map.meanings])
        return replace(self, classes=list(trained.classes), value_map=value_map)

    def check_split(self, facts: SplitFacts) -> list[str]:
        # A quick trial may well miss some classes.
        if not facts.config.dataset.limit:
            self._check_absent_classes(facts)
            self._warn_of_lone_samples(facts)
        notes = []
        with_separators = sum(any(mark in name for mark in ",;|") for name in self.classes)
        if with_separators > len(self.classes) / 3:
            notes.append("If these classes are lists of labels, set dataset.task=multilabel.")
        if len(self.classes) > max(MOST_NUMBERS_AS_CLASSES, facts.training_samples / 2):
            notes.append(
                f"Most of the {len(self.classes):,} classes have a single sample. "
                "Is dataset.target the right one?"
            )
        return notes

    def _classes_with(self, samples: int, facts: SplitFacts) -> list[str]:
        counts = zip(self.classes, facts.class_counts, strict=True)
        return [name for name, count in counts if count == samples]

    def _check_absent_classes(self, facts: SplitFacts) -> None:
        absent, split = self._classes_with(0, facts), facts.config.split
        # One-hot rows may have a column that is never set.
        if not absent or self.is_one_hot:
            return
        is_given = split.group or split.column
        if (split.time and split.shuffle) or (is_given and not facts.damaged):
            log.warning(f"In this split, no training sample has the class {listing(absent)}.")
        elif not split.shuffle:
            raise FeedlineError(
                f"No training sample has the class {listing(absent)}: the last samples validate, "
                "and it occurs only there. Use split.shuffle=true, or a smaller split.val."
            )
        else:
            raise FeedlineError(
                f"Skipping damaged samples leaves none to train on for the class "
                f"{listing(absent)}. Mend or remove that class. The first:\n  "
                f"{facts.damaged[min(facts.damaged)]}"
            )

    def _warn_of_lone_samples(self, facts: SplitFacts) -> None:
        lone = self._classes_with(1, facts)
        if lone and np.median(facts.class_counts) >= 5:
            log.warning(
                f"Only one training sample has the class {listing(lone, 5)}. If it is a typing "
                "mistake or a row of totals, mend or remove it."
            )


def _with_other_spellings(value_map: ValueMap, labels: list[str]) -> ValueMap:
    """A held-out part may spell a class in another way, such as `1.0` or with a full stop."""
    vocabulary = Vocabulary([labels[int(code)] for code in value_map.stored])
    index_of = {code: vocabulary.find(label) for code, label in enumerate(labels) if label}
    known = {code: index for code, index in index_of.items() if index is not None}
    return ValueMap(np.array(list(known), float), value_map.meanings[list(known.values())])
