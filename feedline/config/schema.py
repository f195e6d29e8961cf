"""The typed settings that the engine works with. Their defaults and meanings are in `conf/`.

A field here is a shared key. Any other key of `dataset`, `model` or `optimizer` is an option: it
belongs to the chosen plug-in. What the engine must know about a key stands beside it, and
`traits.py` looks that up.
"""

# ruff: noqa: RUF009 (`key` and `filled_by_engine` give dataclass fields, and no shared values)

from collections.abc import Sequence
from copy import copy
from dataclasses import MISSING, dataclass, field, fields, is_dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from feedline.plugins.references import placeholder

Auto = Literal["auto"]
Count = Annotated[int, Field(ge=1, description="a whole number of 1 or more")]
Whole = Annotated[int, Field(ge=0, lt=2**63, description="a whole number of 0 or more")]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False, description="a number of 0 or more")]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False, description="a number above 0")]
Share = Annotated[float, Field(ge=0, lt=1, description="a share from 0 to below 1")]
Fraction = Annotated[float, Field(ge=0, le=1, description="a number from 0 to 1")]
Degrees = Annotated[float, Field(ge=0, le=180, description="an angle from 0 to 180 degrees")]
Probability = Annotated[float, Field(gt=0, lt=1, description="a number between 0 and 1")]
Name = Annotated[str, Field(pattern=r"^[^\W\d]", description="a metric such as f1")]
Size = Annotated[list[Count], Field(min_length=2, max_length=2, description="[height,width]")]
Finite = Annotated[float, Field(allow_inf_nan=False)]
Range = Annotated[list[Finite], Field(min_length=2, max_length=2, description="[black,white]")]
Level = Annotated[int, Field(ge=0, le=255)]
Color = Annotated[list[Level], Field(min_length=3, max_length=3, description="[red,green,blue]")]
Bytes = Annotated[
    str, Field(pattern=r"(?i)^\d+(\.\d+)? ?([kmgt]i?b?|b)$", description="a size such as 20GB")
]
Duration = Annotated[
    str,
    Field(pattern=r"^(\d+(\.\d+)?[smhd]|(\d+:){1,2}\d+)$", description="a time such as 20m or 2h"),
]
Device = Annotated[str, Field(pattern=r"^cuda:\d+$", description="cuda:N")]
# `module:callable` in a config; the object itself when it is handed over from Python.
Reference = Annotated[Any, Field(description="module:callable")]
Pair = Annotated[list[Whole], Field(min_length=2, max_length=2, description="two points' numbers")]
Folds = Annotated[list[Whole], Field(min_length=2, description="a list of two folds or more")]


class Trait(Enum):
    #: A file or a folder. It is taken as typed, and stored as an absolute path.
    PATH = auto()
    #: Taken as typed, even where Hydra would read a number or a list.
    TEXT = auto()
    #: A list of names, each taken as typed. The brackets may be left out.
    NAMES = auto()
    #: It leaves the result as it is, so neither a resumed run nor a sweep minds a change.
    SPEED_ONLY = auto()
    #: A resumed run takes a new value, but a sweep starts the job anew.
    MAY_CHANGE_ON_RESUME = auto()
    #: Its `auto` is worked out again on resuming, since that may be on another machine.
    PER_MACHINE = auto()
    #: A dataset key that leaves the decoded samples as they are, or acts through a codec.
    NOT_IN_STORE = auto()
    #: `predict` and `evaluate` take it on their command line.
    INFERENCE_MAY_SET = auto()


PATH = Trait.PATH
TEXT = Trait.TEXT
NAMES = Trait.NAMES
SPEED_ONLY = Trait.SPEED_ONLY
MAY_CHANGE_ON_RESUME = Trait.MAY_CHANGE_ON_RESUME
PER_MACHINE = Trait.PER_MACHINE
NOT_IN_STORE = Trait.NOT_IN_STORE
INFERENCE_MAY_SET = Trait.INFERENCE_MAY_SET

#: A key without a field here, such as an option or `hydra.run.dir`, has traits by its name.
TRAITS_BY_NAME = {
    PATH: r".*[._](path|root|dir|labels|masks|partition)",
    TEXT: r"dataset\.(delimiter|extension|sheet)",
    NAMES: r"dataset\.(missing|numeric|categorical|columns|classes)",
    MAY_CHANGE_ON_RESUME: r"dataset\.(root|labels|masks|partition|max_\w+|download)",
    INFERENCE_MAY_SET: r"dataset\..+",
}


def key(*traits: Trait, neutral: Any = MISSING) -> Any:
    """A shared key with these traits.

    A key that format version 1 did not have must give `neutral`: the value with which the engine
    behaves as it did before the key existed. The engine sees that value in stored configs that
    lack the key, and where a user's plug-in has an option of the same name.
    """
    metadata = {"traits": frozenset(traits), "neutral": neutral}
    if neutral is MISSING:
        return field(metadata=metadata)
    # Code that builds a config without the new key keeps working.
    return field(default_factory=lambda: copy(neutral), kw_only=True, metadata=metadata)


def filled_by_engine(default: Any) -> Any:
    """A field that is no key: users cannot set it, and it is not stored."""
    return field(default=default, metadata={"filled_by_engine": True})


@dataclass(frozen=True)
class DatasetConfig:
    format: str = key(INFERENCE_MAY_SET)
    path: str | None = key(PATH, MAY_CHANGE_ON_RESUME, INFERENCE_MAY_SET)
    val_path: str | None = key(PATH, MAY_CHANGE_ON_RESUME, INFERENCE_MAY_SET)
    test_path: str | None = key(PATH, MAY_CHANGE_ON_RESUME, INFERENCE_MAY_SET)
    target: str | None = key(TEXT, INFERENCE_MAY_SET)
    drop: list[str] = key(NAMES, INFERENCE_MAY_SET)
    #: `auto`, or the name of a bundled task or of a file in the user's `tasks/`.
    task: str = key()
    limit: Count | None = key()
    window: Count | None = key()
    horizon: Whole = key()
    image_size: Literal["auto", "original"] | Count | Size = key(NOT_IN_STORE)
    channels: Auto | Count = key(NOT_IN_STORE)
    pixel_range: Auto | Range = key(NOT_IN_STORE, neutral="auto")
    mean: float | list[float] | None = key(NOT_IN_STORE)
    std: Positive | list[Positive] | None = key(NOT_IN_STORE)
    transform: Reference = key(NOT_IN_STORE, INFERENCE_MAY_SET)
    flip_pairs: Auto | list[Pair] = key(NOT_IN_STORE, INFERENCE_MAY_SET)
    ignore_index: Auto | Whole | Color | None = key(NOT_IN_STORE, INFERENCE_MAY_SET)
    encoding: str = key(INFERENCE_MAY_SET)
    on_error: Literal["fail", "skip"] = key(NOT_IN_STORE, MAY_CHANGE_ON_RESUME, INFERENCE_MAY_SET)
    max_skipped: Fraction = key(NOT_IN_STORE, MAY_CHANGE_ON_RESUME, INFERENCE_MAY_SET)
    max_pixels: Count = key(MAY_CHANGE_ON_RESUME, INFERENCE_MAY_SET)
    max_record_bytes: Count = key(MAY_CHANGE_ON_RESUME, INFERENCE_MAY_SET)
    max_columns: Count = key(MAY_CHANGE_ON_RESUME, INFERENCE_MAY_SET)
    max_categories: Count = key(MAY_CHANGE_ON_RESUME, INFERENCE_MAY_SET)
    series: str | None = key(TEXT, INFERENCE_MAY_SET, neutral=None)
    steps: Count | None = key(NOT_IN_STORE, neutral=None)
    known: list[str] = key(NAMES, neutral=[])
    season: Auto | Count = key(NOT_IN_STORE, neutral="auto")
    text: Auto | list[str] | None = key(NAMES, neutral=[])
    images: Auto | list[str] | None = key(NAMES, neutral=[])
    max_characters: Count = key(NOT_IN_STORE, neutral=10_000)
    max_tokens: Auto | Count = key(NOT_IN_STORE, neutral="auto")
    weight: str | None = key(TEXT, INFERENCE_MAY_SET, neutral=None)
    positive: str | None = key(TEXT, NOT_IN_STORE, neutral=None)
    #: Raised when a fix reads the same files differently. A stored run keeps its own.
    reading_version: Literal[1, 2, 3, 4] = key(neutral=1)
    #: The keys that the format's `sources` function gets.
    options: dict[str, Any] = key()
    #: When a saved run reads new data, what its own source inferred.
    inferred: Any = filled_by_engine(None)
    #: `split.group`, `split.time` and `split.column`, which may name a column.
    group: str | None = filled_by_engine(None)
    time: str | None = filled_by_engine(None)
    split_column: str | None = filled_by_engine(None)
    #: Whether a `loader.collate_fn` waits for the samples as the user's code made them.
    is_collated: bool = filled_by_engine(False)
    #: What the task wants of the label cells of a table or a map file, as a `LabelForm`.
    label_form: str = filled_by_engine("any")
    #: The kinds of field that the task takes as its target, if one was asked for.
    target_kinds: tuple[str, ...] = filled_by_engine(())
    #: When a saved run on masks reads new data, the value that each of its classes has in them.
    trained_mask_values: dict[str, int] | None = filled_by_engine(None)
    #: When a saved run reads new data, the kind of each of its input fields.
    trained_kinds: dict[str, str] | None = filled_by_engine(None)
    #: What `loader.cache` and `loader.cache_limit` allow a format that keeps a store of its own.
    uses_cache: bool = filled_by_engine(False)
    cache_limit: float | str | None = filled_by_engine(None)

    @property
    def has_target(self) -> bool:
        return (self.target or "").casefold() != "none"

    @property
    def reads_as_version_1(self) -> bool:
        """Whether files are read as the first release read them, for a run that it trained."""
        return self.reading_version == 1

    @property
    def finds_part_column(self) -> bool:
        """Whether a column that says `train` and `val` gives the parts, without being named."""
        return self.split_column is None and not self.reads_as_version_1

    @property
    def split_columns(self) -> list[str]:
        """What the split and the weights ask `Source.column` for, as the user wrote it."""
        part_column = None if self.split_column == "none" else self.split_column
        return [name for name in (self.group, self.time, part_column, self.weight) if name]

    def paths(self) -> dict[str, Path]:
        """Where `train` lies and, if the user has them, `val` and `test`."""
        from feedline.files.listing import find_parts

        return find_parts(self.path, self.val_path, self.test_path)


@dataclass(frozen=True, kw_only=True)
class SplitConfig:
    val: Whole | Share
    seed: Whole
    shuffle: bool
    group: str | None = key(TEXT)
    time: str | None = key(TEXT)
    column: str | None = key(TEXT, neutral=None)
    folds: Annotated[int, Field(ge=2, description="a whole number of 2 or more")] | None
    fold: Whole | Literal["all"] | Folds
    #: For `trainer.refit`: whether the validation rows train too.
    trains_on_all: bool = filled_by_engine(False)

    @property
    def cross_validates(self) -> bool:
        """Whether it asks for several folds, each of which is then a run of its own."""
        return not isinstance(self.fold, int)

    def chosen_folds(self, available: Sequence[int]) -> list[int]:
        if isinstance(self.fold, int):
            return [self.fold]
        return list(available if self.fold == "all" else dict.fromkeys(self.fold))

    @property
    def first_fold(self) -> int:
        """Of `split.folds`. What only looks at the data of a cross-validation sees this one."""
        return self.chosen_folds(range(self.folds or 1))[0]


@dataclass(frozen=True, kw_only=True)
class LoaderConfig:
    batch_size: Auto | Count = key(INFERENCE_MAY_SET)
    num_workers: Auto | Whole = key(SPEED_ONLY, PER_MACHINE, INFERENCE_MAY_SET)
    shuffle: bool = key(INFERENCE_MAY_SET)
    drop_last: bool = key(INFERENCE_MAY_SET)
    pin_memory: Auto | bool = key(SPEED_ONLY, PER_MACHINE, INFERENCE_MAY_SET)
    collate_fn: Reference = key(INFERENCE_MAY_SET)
    cache: Literal["auto", "off"] | bool = key(SPEED_ONLY, INFERENCE_MAY_SET)
    cache_limit: Amount | Bytes | None = key(SPEED_ONLY, INFERENCE_MAY_SET)
    timeout: Amount = key(SPEED_ONLY, INFERENCE_MAY_SET)

    @property
    def uses_cache(self) -> bool:
        return self.cache in ("auto", True)


@dataclass(frozen=True, kw_only=True)
class AugmentConfig:
    shift: Auto | Share
    crop: Auto | Fraction
    flip: Auto | bool
    vertical_flip: bool = key(neutral=False)
    rotate: Degrees = key(neutral=0)
    scale: Share = key(neutral=0)
    color: Share
    erase: Fraction
    mixup: Amount
    cutmix: Amount
    transform: Reference


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    family: str
    weights: str | None = key(PATH)
    backbone: str | None = key(neutral=None)
    freeze: bool
    unfreeze_after: Count | None
    #: The keys that the family's `build` or `choose` function gets.
    options: dict[str, Any]
    #: Whether `trainer.recipe` is `finetune`, which alone may fetch a model that was not named.
    is_finetuning: bool = filled_by_engine(False)

    @property
    def is_frozen_at_first(self) -> bool:
        return self.freeze or self.unfreeze_after is not None

    @property
    def stays_frozen(self) -> bool:
        return self.freeze and self.unfreeze_after is None


@dataclass(frozen=True, kw_only=True)
class OptimizerConfig:
    name: Reference
    lr: Literal["auto", "find"] | Amount
    weight_decay: Amount
    backbone_factor: Amount
    with_muon: Auto | bool = key(neutral=False)
    #: Further arguments of the optimiser's class.
    options: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class SchedulerConfig:
    name: Literal["constant", "cosine", "onecycle"]
    warmup: Auto | Share


@dataclass(frozen=True, kw_only=True)
class TrainerConfig:
    recipe: Literal["usual", "finetune"] = key(neutral="usual")
    max_epochs: Auto | Count = key(MAY_CHANGE_ON_RESUME)
    max_steps: Count | None = key(MAY_CHANGE_ON_RESUME)
    max_time: Positive | Duration | None = key(MAY_CHANGE_ON_RESUME)
    steps_per_epoch: Count | None
    val_every: Count | None
    checkpoint_every: Count | None = key(SPEED_ONLY)
    checkpoint_minutes: Positive = key(SPEED_ONLY)
    log_every: Count = key(SPEED_ONLY)
    accumulate: Count
    micro_batch_size: Count | None = key(MAY_CHANGE_ON_RESUME, INFERENCE_MAY_SET, neutral=None)
    clip_grad_norm: Positive | None
    early_stopping: Auto | Count | None = key(MAY_CHANGE_ON_RESUME)
    loss: Reference
    label_smoothing: Share
    dice: Auto | Amount = key(neutral=0.0)
    balance: Literal["none", "weights", "sampling"]
    average_weights: Auto | Share
    calibrate: Auto | bool = key(neutral=False)
    threshold: Probability | Name | None = key(INFERENCE_MAY_SET, neutral=None)
    refresh_batch_norm: Whole = key(neutral=0)
    refit: bool = key(MAY_CHANGE_ON_RESUME, neutral=False)
    metrics: list[Reference] = key(NAMES, INFERENCE_MAY_SET)
    score_masks_at: Literal["original", "model"] = key(INFERENCE_MAY_SET, neutral="model")
    monitor: str | None
    monitor_mode: Literal["auto", "min", "max"]
    device: Literal["auto", "cpu", "mps", "cuda"] | Device = key(
        SPEED_ONLY, PER_MACHINE, INFERENCE_MAY_SET
    )
    devices: Count = key(SPEED_ONLY, INFERENCE_MAY_SET)
    precision: Literal["auto", "fp32", "bf16", "fp16"] = key(
        MAY_CHANGE_ON_RESUME, PER_MACHINE, INFERENCE_MAY_SET
    )
    threads: Auto | Count = key(SPEED_ONLY, INFERENCE_MAY_SET)
    compile: bool = key(MAY_CHANGE_ON_RESUME)
    deterministic: bool = key(MAY_CHANGE_ON_RESUME)
    histograms: bool = key(SPEED_ONLY)
    profile: bool = key(SPEED_ONLY)


@dataclass(frozen=True, kw_only=True)
class Config:
    seed: Whole
    resume: str | None = key(PATH, SPEED_ONLY)
    dataset: DatasetConfig
    split: SplitConfig
    loader: LoaderConfig
    augment: AugmentConfig
    model: ModelConfig
    optimizer: OptimizerConfig
    scheduler: SchedulerConfig
    trainer: TrainerConfig


def key_names(group: Any) -> list[str]:
    """The fields of a config class, or of an instance, that users set."""
    return [
        member.name
        for member in fields(group)
        if member.name != "options" and not member.metadata.get("filled_by_engine")
    ]


def to_plain(value: Any) -> Any:
    """Settings as YAML can hold them, with a group's options beside its shared keys.

    Where an option is named like a shared key, this gives the option, which is what the user wrote.
    """
    if is_dataclass(value):
        shared = {name: getattr(value, name) for name in key_names(value)}
        return to_plain(shared | getattr(value, "options", {}))
    if type(value) is dict and all(isinstance(name, str) for name in value):
        return {name: _plain_setting(name, item) for name, item in value.items()}
    if type(value) is list:
        return [to_plain(item) for item in value]
    if isinstance(value, str | int | float | None):
        return value
    return placeholder(value)


def _plain_setting(name: str, value: Any) -> Any:
    # A factory may be a list or a dict of samples, which is data and no setting.
    is_data = name == "factory" and not isinstance(value, str | None)
    return placeholder(value) if is_data else to_plain(value)


def flatten(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings by their dotted keys."""
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        if isinstance(value, dict) and value:
            flat |= flatten(value, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = value
    return flat
