"""The typed settings that the engine works with. Their defaults and meanings are in `conf/`."""

from dataclasses import dataclass, fields, is_dataclass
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
Size = Annotated[list[Count], Field(min_length=2, max_length=2, description="[height,width]")]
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
Task = Literal["classification", "regression", "multilabel", "keypoints", "segmentation"]
# Fields of DatasetConfig that the engine fills in.
NO_KEYS = ("inferred", "group", "time", "is_collated")


@dataclass(frozen=True)
class DatasetConfig:
    format: str
    path: str | None
    val_path: str | None
    test_path: str | None
    target: str | None
    drop: list[str]
    task: Auto | Task
    limit: Count | None
    window: Count | None
    horizon: Whole
    image_size: Literal["auto", "original"] | Count | Size
    channels: Literal["auto", 1, 3]
    mean: float | list[float] | None
    std: Positive | list[Positive] | None
    transform: Reference
    flip_pairs: Auto | list[Pair]
    ignore_index: Auto | Whole | None
    encoding: str
    on_error: Literal["fail", "skip"]
    max_skipped: Fraction
    max_pixels: Count
    max_record_bytes: Count
    max_columns: Count
    max_categories: Count
    options: dict[str, Any]
    #: When a saved run reads new data, what its own source inferred.
    inferred: Any = None
    #: `split.group` and `split.time`, which may name a column.
    group: str | None = None
    time: str | None = None
    #: Whether a `loader.collate_fn` waits for the samples as the user's code made them.
    is_collated: bool = False

    @property
    def has_target(self) -> bool:
        return (self.target or "").casefold() != "none"

    def paths(self) -> dict[str, Path]:
        """Where `train` lies and, if the user has them, `val` and `test`."""
        from feedline.files.listing import find_parts

        return find_parts(self.path, self.val_path, self.test_path)


@dataclass(frozen=True)
class SplitConfig:
    val: Whole | Share
    seed: Whole
    shuffle: bool
    group: str | None
    time: str | None
    folds: Annotated[int, Field(ge=2, description="a whole number of 2 or more")] | None
    fold: Whole


@dataclass(frozen=True)
class LoaderConfig:
    batch_size: Auto | Count
    num_workers: Auto | Whole
    shuffle: bool
    drop_last: bool
    pin_memory: Auto | bool
    collate_fn: Reference
    cache: Literal["auto", "off"] | bool
    cache_limit: Amount | Bytes | None
    timeout: Amount

    @property
    def uses_cache(self) -> bool:
        return self.cache in ("auto", True)


@dataclass(frozen=True)
class AugmentConfig:
    shift: Auto | Share
    crop: Auto | Fraction
    flip: Auto | bool
    color: Share
    erase: Fraction
    mixup: Amount
    cutmix: Amount
    transform: Reference


@dataclass(frozen=True)
class ModelConfig:
    family: str
    weights: str | None
    freeze: bool
    unfreeze_after: Count | None
    options: dict[str, Any]


@dataclass(frozen=True)
class OptimizerConfig:
    name: Reference
    lr: Auto | Amount
    weight_decay: Amount
    backbone_factor: Amount
    options: dict[str, Any]


@dataclass(frozen=True)
class SchedulerConfig:
    name: Literal["constant", "cosine", "onecycle"]
    warmup: Share


@dataclass(frozen=True)
class TrainerConfig:
    max_epochs: Auto | Count
    max_steps: Count | None
    max_time: Positive | Duration | None
    steps_per_epoch: Count | None
    val_every: Count | None
    checkpoint_every: Count | None
    checkpoint_minutes: Positive
    log_every: Count
    accumulate: Count
    clip_grad_norm: Positive | None
    early_stopping: Count | None
    loss: Reference
    label_smoothing: Share
    balance: Literal["none", "weights", "sampling"]
    average_weights: Share
    metrics: list[Reference]
    monitor: str | None
    monitor_mode: Literal["auto", "min", "max"]
    device: Literal["auto", "cpu", "mps", "cuda"] | Device
    devices: Count
    precision: Literal["auto", "fp32", "bf16", "fp16"]
    threads: Auto | Count
    compile: bool
    deterministic: bool
    histograms: bool
    profile: bool


@dataclass(frozen=True)
class Config:
    seed: Whole
    resume: str | None
    dataset: DatasetConfig
    split: SplitConfig
    loader: LoaderConfig
    augment: AugmentConfig
    model: ModelConfig
    optimizer: OptimizerConfig
    scheduler: SchedulerConfig
    trainer: TrainerConfig


def to_plain(value: Any) -> Any:
    """Settings as YAML can hold them, with a group's own options beside its other keys."""
    if is_dataclass(value):
        content = {field.name: getattr(value, field.name) for field in fields(value)}
        options = content.pop("options", {})
        if isinstance(value, DatasetConfig):
            content = {name: one for name, one in content.items() if name not in NO_KEYS}
        return to_plain(content | options)
    if type(value) is dict and all(isinstance(key, str) for key in value):
        return {key: _plain_setting(key, item) for key, item in value.items()}
    if type(value) is list:
        return [to_plain(item) for item in value]
    return value if isinstance(value, str | int | float | None) else placeholder(value)


def _plain_setting(key: str, value: Any) -> Any:
    # A factory may be a list or a dict of samples, which is data and no setting.
    is_data = key == "factory" and not isinstance(value, str | None)
    return placeholder(value) if is_data else to_plain(value)


def flatten(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings by their dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, dict) and value:
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat
