"""What the data layer asks of a task's target.

The class methods say whether a field is such a target, and how it is stored. `fit` then gives an
instance, which takes stored values to the ones that a loss is given.

The engine splits and checks by the `TARGET` column, which holds a label or a row of numbers for
each sample. A larger target, such as a mask, lies in a ragged column, and `TARGET` summarises it.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from feedline.config.schema import Config, DatasetConfig
from feedline.data.columns.categories import Vocabulary, as_text
from feedline.data.columns.numbers import as_floats, without_infinite
from feedline.data.columns.positions import pieces
from feedline.data.columns.rows import Column, Locate, Rows
from feedline.data.fields.base import FieldCodec
from feedline.data.fields.image.augmentation.placement import Placement
from feedline.data.fields.image.decoding import Decoder
from feedline.data.source import Field
from feedline.data.spec import DataSpec, OutputsPer, TargetScale
from feedline.data.targets.label_forms import LabelForm
from feedline.data.targets.stored import (
    TARGET,
    StoredTargets,
    holds_numbers,
    indexes_names,
    parse_number,
)
from feedline.errors import FeedlineError, listing

AS_ASKED = "as dataset.task says"
#: A row of flags for each sample is wide, so fewer samples are encoded at a time.
WIDE_PIECE = 4096


@dataclass(frozen=True)
class ValueMap:
    """What each stored value becomes: a class index, a number, or a row of flags."""

    #: In ascending order.
    stored: np.ndarray
    meanings: np.ndarray

    @classmethod
    def of_sets(cls, sets: Sequence[set], members: Sequence[object]) -> Self:
        """Each code whose set holds only these members becomes a flag for each member."""
        index_of = {member: index for index, member in enumerate(members)}
        codes = [code for code, held in enumerate(sets) if held <= index_of.keys()]
        flags = np.zeros((len(codes), len(members)), bool)
        for row, code in enumerate(codes):
            flags[row, [index_of[member] for member in sets[code]]] = True
        return cls(np.array(codes), flags)

    def knows(self, values: np.ndarray) -> np.ndarray:
        """As `np.isin`, but without sorting `stored` again."""
        nearest = self.stored.take(np.searchsorted(self.stored, values), mode="clip")
        return nearest == values


@dataclass(frozen=True)
class SplitFacts:
    """What a codec may need to know in order to judge the split."""

    config: Config
    #: How many training samples have each class.
    class_counts: list[int]
    training_samples: int
    damaged: dict[int, str]
    #: The stored target of each position, in all parts. It is NaN where none was read.
    targets: np.ndarray


@dataclass(frozen=True, kw_only=True)
class TargetCodec:
    """By default, it gives a loss each sample's number, or row of numbers, as float32."""

    #: The kinds of field that can be such a target.
    kinds: ClassVar[tuple[str, ...]] = ("numbers", "categories", "labels")
    #: How a table or a map file should read its label cells.
    label_form: ClassVar[LabelForm] = LabelForm.NUMBERS
    #: For messages: the `dataset=` that reads such targets, if they need a special one.
    usual_format: ClassVar[str | None] = None
    #: Whether it lies in the image, and so must follow each crop and flip.
    is_spatial: ClassVar[bool] = False
    outputs_per: ClassVar[OutputsPer] = "sample"
    #: Its columns whose samples may differ in size. `TARGET` is never among them.
    ragged_columns: ClassVar[tuple[str, ...]] = ()
    #: Whether each split gets its share of each class.
    is_stratified: ClassVar[bool] = False
    #: Whether `encode` gives one class index for each sample.
    has_one_class: ClassVar[bool] = False
    #: Whether it is plain numbers, whose past can be an input in the same units.
    can_be_forecast: ClassVar[bool] = False
    #: `feedline check` calls an input a leak if it explains more than this share of the target.
    leak_threshold: ClassVar[float | None] = None

    name: str
    #: Why the task is what it is, for the summary.
    reason: str = AS_ASKED
    classes: list[str] = field(default_factory=list)
    #: The name of each number in a row of targets.
    columns: list[str] = field(default_factory=list)
    #: None where the stored values stay as they are.
    value_map: ValueMap | None = None
    #: Where each stored column goes among `columns`, if they are a trained run's.
    column_places: list[int] | None = None

    @classmethod
    def is_uniform(cls) -> bool:
        """Whether inputs of one shape have targets of one shape."""
        return not cls.ragged_columns

    @classmethod
    def example(cls, count: int, random: np.random.Generator) -> dict[Field, Column]:
        """A made-up target with `count` raw values, on which `feedline doctor` tries a device."""
        return {Field("value", "numbers", "target"): random.normal(size=count)}

    # Before the scan.

    @classmethod
    def is_declared_by(cls, target: Field, has_image: bool) -> bool:
        """For `dataset.task=auto`: whether the field alone shows that this is the task."""
        return False

    @classmethod
    def settled_before_scan(cls, target: Field, config: DatasetConfig) -> DatasetConfig:
        """The keys with each `auto` replaced that the field alone decides."""
        return config

    @classmethod
    def default_augment(cls, config: DatasetConfig) -> dict[str, Any] | None:
        """The `shift`, `crop` and `flip` of `augment=auto`, if the usual ones harm the target."""
        return None

    @classmethod
    def needed_side(
        cls, examples: Rows, sizes: list[tuple[int, int]], decoder: Decoder, config: DatasetConfig
    ) -> int | None:
        """For a spatial target: the side of a square image in which it can still be made out.

        The examples are packed, but not decoded. `sizes` are those of the readable images.
        """
        return None

    @classmethod
    def shared_field(cls, targets: Sequence[Field]) -> Field:
        """The target of all parts, from each one's own. That of the training part is first."""
        return targets[0]

    @classmethod
    def relabelled(cls, values: Column, own: Field, shared: Field) -> Column:
        """A part's raw targets, where its `names` differ from the shared ones."""
        if not indexes_names(shared):
            return values
        shared_label = {name: str(index) for index, name in enumerate(shared.names)}
        new_label = {str(at): shared_label.get(name, name) for at, name in enumerate(own.names)}
        return [new_label.get(str(label), str(label)) for label in values]

    @classmethod
    def pack(cls, target: Field, values: Column, rows: Rows, locate: Locate) -> None:
        """Put the raw targets into `rows`. After `decode`, `TARGET` must hold numbers or text."""
        values = cls.convert(target, values)
        if isinstance(values, np.ndarray):
            values = without_infinite(values, [target.name], rows, locate)
        rows.columns[TARGET] = values

    @classmethod
    def convert(cls, target: Field, values: Column) -> Column:
        """The `TARGET` column for these raw values."""
        return as_floats(values) if holds_numbers(target) else as_text(values)

    @classmethod
    def decode(cls, rows: Rows, image: FieldCodec | None, locate: Locate) -> Rows:
        """Read what `pack` left raw. It runs in a worker, after the inputs are decoded."""
        return rows

    # After the scan.

    @classmethod
    def with_gaps_filled(cls, stored: np.ndarray, config: DatasetConfig) -> np.ndarray:
        """Every sample's target, for the split. It leaves out a sample with NaN in its target."""
        return stored

    @classmethod
    def recognises(cls, stored: StoredTargets) -> str | None:
        """For `dataset.task=auto`: why the training targets are of this task, if they are."""
        return None

    @classmethod
    def class_names(cls, stored: StoredTargets) -> list[str]:
        """Every name that a class may have, so that the augmentation can heed them."""
        return [*stored.field.names, *stored.labels]

    @classmethod
    def fit(cls, stored: StoredTargets, config: DatasetConfig, reason: str | None) -> Self:
        """`reason` is why the task was chosen, or None if the user asked for it."""
        return cls(
            name=stored.field.name,
            reason=reason or AS_ASKED,
            columns=stored.column_names if stored.are_rows else [],
            value_map=None if stored.are_numbers else _numbers_in_labels(stored, config.task),
        )

    @property
    def outputs(self) -> int:
        """How many numbers a model must give for each sample or pixel."""
        return len(self.classes) or len(self.columns) or 1

    def knows(self, stored: np.ndarray) -> np.ndarray:
        """Which of these stored targets `encode` can take."""
        if self.value_map is None or stored.ndim > 1:
            return np.ones(len(stored), bool)
        return self.value_map.knows(stored)

    def encode(self, stored: np.ndarray) -> np.ndarray:
        return self.numbers(stored).astype(np.float32)

    def numbers(self, stored: np.ndarray) -> np.ndarray:
        """With all their digits, and in the order of `columns`."""
        values = self.mapped(stored)
        if self.column_places is not None:
            placed = np.zeros((*values.shape[:-1], len(self.columns)))
            placed[..., self.column_places] = values
            values = placed
        return values

    def mapped(self, stored: np.ndarray) -> np.ndarray:
        if self.value_map is None:
            return stored
        if not self.value_map.knows(stored).all():
            raise FeedlineError(
                f"A sample's {self.name} is missing, or none of those that were found at "
                "first. A source must give the same labels on each pass."
            )
        return self.value_map.meanings[np.searchsorted(self.value_map.stored, stored)]

    def assemble(self, rows: Rows, placement: Placement | None) -> Any:
        """The targets of a batch, in a worker: an array, or a list with an item for each sample.

        Only a spatial target is given a placement.
        """
        return self.encode(rows.columns[TARGET])

    def assemble_exact(self, rows: Rows) -> np.ndarray | None:
        """The same targets as float64, if float32 loses too much of them."""
        return None

    def originals(self, rows: Rows) -> list[Any] | None:
        """Each sample's target in its original image, if `assemble` loses some of it for good."""
        return None

    def class_counts(self, stored: Iterable[np.ndarray]) -> list[int]:
        """How many of these samples have each class, if `encode` gives a flag for each class."""
        if not self.classes:
            return []
        counts = np.zeros(len(self.classes), np.int64)
        for values in filter(len, stored):
            for piece in pieces(len(values), WIDE_PIECE):
                counts += self.encode(values[piece]).sum(axis=0).astype(np.int64)
        return counts.tolist()

    def strata(self, stored: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """For each of these positions, the label to stratify the split by."""
        return np.broadcast_to(np.uint8(0), len(positions))

    def check_split(self, facts: SplitFacts) -> list[str]:
        """Refuse, or warn of, what is wrong with a stratified split. Gives notes."""
        return []

    def scale(self, stored: Iterable[np.ndarray]) -> TargetScale:
        """What the task needs in order to standardise the training targets, if it does."""
        return [], []

    def settled(self, config: Config) -> Config:
        """The config with each `auto` about the target replaced by what was chosen."""
        return config

    def complete_spec(self, spec: DataSpec) -> DataSpec:
        """The spec with whatever else a model or the task must know of this target."""
        return spec

    def label(self, encoded: np.ndarray) -> str:
        """One sample's target in words."""
        if self.classes:
            return ", ".join(name for name, has in zip(self.classes, encoded, strict=True) if has)
        return str(encoded)

    def for_trained_run(self, trained: DataSpec) -> Self:
        """The same target, in the order of a trained run's classes or columns."""
        if len(self.columns) != len(trained.columns):
            raise FeedlineError(
                f"The run has {len(trained.columns) or 1} targets, but the input has "
                f"{len(self.columns) or 1}. See dataset.target."
            )
        if not set(self.columns) & set(trained.columns):
            return self  # With no name in common, the columns are matched by their order.
        return self.with_columns_of(trained)

    def with_columns_of(self, trained: DataSpec) -> Self:
        places = indices_in_trained(self.columns, trained.columns, "targets")
        return replace(
            self, classes=list(trained.classes), columns=list(trained.columns), column_places=places
        )


def indices_in_trained(names: Sequence[object], trained: Sequence[object], what: str) -> list[int]:
    vocabulary = Vocabulary([str(name) for name in trained])
    indices = [vocabulary.find(str(name)) for name in names]
    if unknown := [name for name, index in zip(names, indices, strict=True) if index is None]:
        raise FeedlineError(
            f"The run was not trained on the {what} {listing(unknown)}. It knows "
            f"{listing(trained)}."
        )
    return [index for index in indices if index is not None]


def _numbers_in_labels(stored: StoredTargets, task: str) -> ValueMap:
    """For a target that came as text, such as the whole numbers of a map file."""
    numbers = {code: parse_number(label) for code, label in enumerate(stored.labels) if label}
    if words := [stored.labels[code] for code, number in numbers.items() if number is None]:
        raise FeedlineError(
            f"dataset.task={task} needs numbers, but {stored.field.name} holds {listing(words, 5)}."
        )
    return ValueMap(np.array(list(numbers)), np.array(list(numbers.values()), np.float64))
