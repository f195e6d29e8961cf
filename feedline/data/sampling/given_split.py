"""The split that the data comes with: its parts, and a column of parts or of folds."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from feedline.config.schema import Config, SplitConfig
from feedline.data.columns.categories import spelling_key
from feedline.data.columns.positions import present, where
from feedline.data.formats.tables.cells import MISSING
from feedline.data.sampling.index import SampleIndex
from feedline.data.sampling.split_keys import column_chunks, distinct_names
from feedline.data.source import Field, Source
from feedline.data.targets.stored import holds_numbers
from feedline.errors import FeedlineError, counted, listing
from feedline.files.listing import natural_key
from feedline.files.names.parts import PARTS, part_in, parts_of

_TRAIN, _VAL, _TEST = range(len(PARTS))
_YES = {"true", "t", "yes", "y", "1"}
_NO = {"false", "f", "no", "n", "0"}
#: What stands in the place of labels that a benchmark keeps to itself.
_WITHHELD = MISSING | {"-1", "-1.0", "unknown", "unlabeled", "unlabelled"}


@dataclass(frozen=True)
class GivenSplit:
    index: SampleIndex
    #: Each position's part, as an index into `PARTS`. None where the data's own parts say all.
    part_of: np.ndarray | None = None
    #: How a column gave the validation samples, for the summary.
    description: str | None = None
    #: If they are one of the user's folds, which other runs train on: the numbers of all.
    folds: list[int] = field(default_factory=list)
    scores_test: bool = True
    notes: list[str] = field(default_factory=list)

    @property
    def has_validation(self) -> bool:
        return "val" in self.index.parts or self.description is not None

    def rows(self, part: str, among: np.ndarray) -> np.ndarray:
        """The positions of one part at which the mask is true."""
        if part == "test" and not self.scores_test:
            return np.arange(0)
        if self.part_of is None:
            return where(among, self.index.parts.get(part, range(0)))
        return where(among & (self.part_of == PARTS.index(part)), range(self.index.count))

    def targets(self, part: str) -> np.ndarray:
        """As stored. Every fold counts as `train`, so that all folds have the same classes."""
        if self.part_of is None or self.folds:
            span = self.index.parts.get(part, range(0))
            return self.index.targets[span.start : span.stop]
        return self.index.targets[self.part_of == PARTS.index(part)]


def given_split(
    sources: Mapping[str, Source], index: SampleIndex, target: Field | None, config: Config
) -> GivenSplit:
    given = GivenSplit(index)
    name = config.split.column or sources["train"].part_column
    if name and name != "none":
        given = _by_column(name, sources["train"], index, config.split)
    if target and not config.dataset.reads_as_version_1:
        given = _without_withheld_test(given, target)
    return given


def held_out_part(
    sources: Mapping[str, Source], index: SampleIndex, target: Field, config: Config
) -> tuple[str, np.ndarray, np.ndarray]:
    """The part to score a trained run on, its rows, and those of `train`.

    It is `test`, or else `val`, or else all.
    """
    given = GivenSplit(index)
    name = config.split.column or sources["train"].part_column
    if name and sources["train"].column(name) is not None:
        codes, values = _read(name, sources["train"], index)
        if parts := _parts_named(name, values):
            given = GivenSplit(index, _part_of(index, np.array(parts, np.int8)[codes]))
    given = _without_withheld_test(given, target)
    everywhere, has_target = np.broadcast_to(True, index.count), present(index.targets)
    training_rows = given.rows("train", everywhere)
    for part in ("test", "val"):
        rows = given.rows(part, everywhere)
        if has_target[rows].any():
            return part, rows, training_rows
    return "train", training_rows, training_rows


def _read(name: str, source: Source, index: SampleIndex) -> tuple[np.ndarray, list[str]]:
    chunks = column_chunks(source, name, len(index.parts["train"]), "split.column")
    return distinct_names(chunks)


def _by_column(name: str, source: Source, index: SampleIndex, asked: SplitConfig) -> GivenSplit:
    codes, values = _read(name, source, index)
    parts = _parts_named(name, values)
    notes = []
    if blank := int(np.array([value in MISSING for value in values])[codes].sum()):
        notes.append(f"{counted(blank, 'sample')} without {name}: trained on.")
    if parts is None:
        fold_of = _fold_numbers(name, values, index)
        folds = sorted({fold for fold in fold_of if fold >= 0})
        fold = _chosen_fold(name, folds, asked)
        validates = np.array(fold_of) == fold
        part_of = _part_of(index, np.where(validates, _VAL, _TRAIN)[codes])
        value = values[fold_of.index(fold)]
        description = f"the samples whose {name} is {value} validate (split.fold)"
        return GivenSplit(index, part_of, description, folds=folds, notes=notes)

    if max(asked.chosen_folds(range(asked.folds or 2))) >= (asked.folds or 1):
        raise FeedlineError(f"split.fold={asked.fold} needs folds, but {name} holds parts.")
    # A split that the user asks for comes before a column that was only found.
    divides_anew = asked.folds or (not asked.column and (asked.time or asked.group))
    if _VAL in parts and divides_anew:
        parts = [_TRAIN if part == _VAL else part for part in parts]
        notes.append(f"The validation samples of {name} are split anew, with the training samples.")
    if _TRAIN not in parts:
        raise FeedlineError(f"No sample is left to train on: {name} holds only {listing(values)}.")
    part_of = _part_of(index, np.array(parts, np.int8)[codes])
    notes.append(f"The column {name} gives each sample's part (split.column).")
    return GivenSplit(
        index, part_of, f"as the column {name} says" if _VAL in parts else None, notes=notes
    )


def _parts_named(name: str, values: list[str]) -> list[int] | None:
    """The part that each value stands for. None if they are folds."""
    filled = [value for value in values if value not in MISSING]
    part_of = _parts_of_flags(name, filled) or parts_of(filled)
    unknown = [value for value in filled if part_of[value] is None]
    if len(unknown) == len(filled):
        return None
    if unknown:
        raise FeedlineError(
            f"split.column: {name} holds {listing(unknown, 5)} beside the names of parts. Each "
            "sample needs train, val or test; split.column=none leaves the column alone."
        )
    return [PARTS.index(part_of.get(value) or "train") for value in values]


def _parts_of_flags(name: str, values: list[str]) -> dict[str, str | None]:
    """For a column such as is_valid or is_train. Empty for any other."""
    if not all(value.casefold() in _YES | _NO for value in values):
        return {}
    part_if_yes = None
    if "fold" not in name.casefold():
        part_if_yes = parts_of([name]).get(name) or part_in(name)
    if part_if_yes is None:
        # 0 and 1 may be the numbers of folds, but yes and no may not.
        if all(map(str.isdecimal, values)):
            return {}
        part_if_yes = "val"
    part_if_no = "val" if part_if_yes == "train" else "train"
    return {value: part_if_yes if value.casefold() in _YES else part_if_no for value in values}


def _fold_numbers(name: str, values: list[str], index: SampleIndex) -> list[int]:
    """Numbers are the user's own. Folds with other names count from 0, in their natural order.

    A negative number, which a blank gets too, is no fold: such samples always train.
    """
    if "val" in index.parts:
        raise FeedlineError(
            f"split.column={name} divides the training data, but this data has a validation "
            "part of its own. Point dataset.path at the training part alone."
        )
    keys = [spelling_key(value) for value in values]
    folds = sorted({key for key in keys if key not in MISSING}, key=natural_key)
    if len(folds) < 2:
        raise FeedlineError(f"split.column: {name} needs parts, or at least two folds.")
    are_numbers = all(fold.removeprefix("-").isdecimal() for fold in folds)
    number_of = {fold: int(fold) if are_numbers else place for place, fold in enumerate(folds)}
    return [number_of.get(key, -1) for key in keys]


def _chosen_fold(name: str, folds: list[int], asked: SplitConfig) -> int:
    chosen = asked.chosen_folds(folds)
    unknown = [fold for fold in chosen if fold not in folds]
    if unknown or not chosen:
        raise FeedlineError(
            f"split.fold={unknown[0] if unknown else asked.fold} is no fold of {name}. "
            f"Choose among {listing(list(map(str, folds)))}."
        )
    return chosen[0]


def _part_of(index: SampleIndex, in_training_part: np.ndarray) -> np.ndarray:
    part_of = np.empty(index.count, np.int8)
    for part, span in index.parts.items():
        part_of[span.start : span.stop] = in_training_part if part == "train" else PARTS.index(part)
    return part_of


def _without_withheld_test(given: GivenSplit, target: Field) -> GivenSplit:
    """A test part is not scored if it has one placeholder throughout, which training lacks."""
    test = given.targets("test")
    test = test[present(test)]
    if not len(test) or test.min() != test.max():
        return given
    value = float(test.min())
    label = f"{value:g}" if holds_numbers(target) else given.index.labels[int(value)]
    if label.casefold() not in _WITHHELD or (given.targets("train") == value).any():
        return given
    note = f"The test part is labelled {label} throughout, and is not scored."
    return replace(given, scores_test=False, notes=[*given.notes, note])
