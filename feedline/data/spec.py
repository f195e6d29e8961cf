"""What a model is told about the data."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

#: The mean and the standard deviation of each regression target in training.
TargetScale = tuple[list[float], list[float]]
OutputsPer = Literal["sample", "point", "pixel", "box"]


@dataclass(frozen=True)
class InputSpec:
    """One argument of the model."""

    name: str
    #: The field codec that makes it: `image`, `text`, `table`, `array`, or one of the user's.
    kind: str
    #: Of one sample. An image's is channels, height, width. Windows put the time first.
    #: A text's length differs from batch to batch, and this is where it is cut.
    shape: tuple[int, ...]
    #: A table's number columns, which come first and are scaled.
    numbers: tuple[str, ...] = ()
    #: Its category columns, each with how many indices it has. Index 0 is an unseen value.
    categories: tuple[tuple[str, int], ...] = ()
    #: An array is not scaled. These are the training samples', and broadcast against a batch.
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    dtype: str = "float32"
    #: For each of a table's numbers, evenly spaced quantiles of its scaled training values.
    quantiles: tuple[tuple[float, ...], ...] = ()
    #: Whatever else a codec tells the model, such as the size of a vocabulary, in plain values.
    details: dict[str, Any] = field(default_factory=dict, hash=False)

    @property
    def field(self) -> str:
        """What the user calls it. A text's n-grams and its tokens are inputs of one field."""
        return "table columns" if self.has_columns else self.details.get("field", self.name)

    @property
    def has_columns(self) -> bool:
        """Whether the last axis is made of named columns, as a table's is."""
        return bool(self.numbers or self.categories)

    @property
    def column_names(self) -> list[str]:
        return [*self.numbers, *(name for name, _ in self.categories)]


@dataclass(frozen=True)
class ForecastSpec:
    """Windows whose target is their own future. Columns are places on the input's last axis."""

    #: The input's first rows, which are the past. Any further rows have the known columns.
    window: int
    #: How many rows after the window's last the first target lies.
    horizon: int
    #: `dataset.steps`. None where the target is a single row, without an axis for the steps.
    steps: int | None
    #: After how many rows the pattern repeats; 1 without a season.
    season: int
    #: The past of each target, in the units that the model must give.
    target_columns: tuple[int, ...]
    known_columns: tuple[int, ...] = ()
    #: Those that tell only which series or which date it is, and so invite learning by heart.
    identifying_columns: tuple[int, ...] = ()
    #: False where the series differ so much in size that an amount means nothing across them.
    shares_scale: bool = True
    #: The unit and the count of the time from one row to the next, if that is regular.
    spacing: tuple[str, float] | None = None
    #: For each target, whether its least value in training is 0, as with counts.
    stops_at_zero: tuple[bool, ...] = ()
    #: For each target, in the model's units: where 0 lies, and the naive forecast's usual error.
    zeros: tuple[float, ...] = ()
    naive_errors: tuple[float, ...] = ()

    @property
    def future_rows(self) -> int:
        """How many rows the input has after the window."""
        return self.rows_ahead[-1] if self.known_columns else 0

    @property
    def rows_ahead(self) -> range:
        """How many rows after the window's last each target lies."""
        return range(self.horizon, self.horizon + (self.steps or 1))

    @property
    def naive_rows(self) -> list[int]:
        """For each step, the window's last row at the same point of the season."""
        return [self.window - 1 - -ahead % self.season for ahead in self.rows_ahead]


@dataclass(frozen=True)
class DataSpec:
    inputs: tuple[InputSpec, ...]
    #: As `dataset.task` names it; None without a target.
    task: str | None
    classes: tuple[str, ...]
    #: How many numbers the model must give for each sample or, in segmentation, each pixel.
    outputs: int
    #: How many samples train.
    samples: int
    #: False where a checkpoint's weights are about to be loaded, so that none need be fetched.
    needs_weights: bool = True
    #: The name of each number in a row of targets.
    columns: tuple[str, ...] = ()
    #: How many training samples, or boxes, have each class.
    counts: tuple[int, ...] = ()
    #: Each class's value in a mask. A colour is 2**24 + 0xRRGGBB.
    mask_values: tuple[int, ...] = ()
    #: In detection, each class's id in the user's files.
    class_ids: tuple[int, ...] = field(default=(), kw_only=True)
    #: What the model gives its outputs for: the whole sample, or each point, pixel or box in it.
    outputs_per: OutputsPer = "sample"
    #: The model family that the task, or else the only input, suggests for `model=auto`.
    default_model: str | None = None
    #: Whether each sample has exactly one of the classes. It is set when a model is chosen.
    has_one_class: bool = False
    #: The index of the positive one of two classes.
    positive: int = 1
    #: For a forecast, whose `outputs` are each step's targets, one step after the other.
    forecast: ForecastSpec | None = None
    #: Whether `model.freeze` keeps an encoder as it is throughout. It is set with `has_one_class`.
    is_frozen: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        """The first input's."""
        return self.inputs[0].shape

    @property
    def is_table(self) -> bool:
        """Whether a sample is one row of a table."""
        return len(self.inputs) == 1 and self.inputs[0].has_columns and len(self.shape) == 1

    @property
    def is_mixed(self) -> bool:
        return are_mixed(self.inputs)


def are_mixed(inputs: Sequence[InputSpec]) -> bool:
    """Whether a sample has text, or an image beside another input. Such samples are fused."""
    kinds = [model_input.kind for model_input in inputs]
    return "text" in kinds or ("image" in kinds and len(kinds) > 1)
