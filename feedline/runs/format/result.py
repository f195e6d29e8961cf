"""result.json and metrics.csv."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter, ValidationError

from feedline.errors import FeedlineError
from feedline.files.json_text import parse_json
from feedline.files.spreadsheets import write_rows
from feedline.files.writing import newest_version, write_json
from feedline.runs.format import FORMAT_VERSION
from feedline.runs.format.limits import MOST_JSON_BYTES, read_limited
from feedline.runs.format.migrations import RESULT_MIGRATIONS, migrated

Status = Literal["finished", "interrupted", "failed"]
#: In someone else's run, any other name might lead out of the folder.
FoldName = Annotated[str, Field(pattern=r"^fold_\d+$")]
#: The keys of result.json after `format_version`. Users also read them as attributes of `Result`.
_KEYS = (
    *("status", "task", "classes", "samples", "metrics", "monitor", "more_is_better"),
    *("best_epoch", "epochs", "steps", "seconds", "ended_by", "validation_set", "notes"),
    *("code", "error", "baseline", "test_baseline", "baseline_answer"),
    *("positive", "threshold", "refit", "per_class", "folds", "fold_metrics"),
    *("with_all_inputs", "without_input"),
)


@dataclass
class Result:
    """What result.json holds. Its keys can also be read as `result["metrics"]`."""

    folder: Path
    status: Status
    task: str | None = None
    classes: list[str] = field(default_factory=list)
    samples: dict[str, int] = field(default_factory=dict)
    #: The best epoch's `val_*`, and `test_*`. None where one is undefined.
    metrics: dict[str, float | None] = field(default_factory=dict)
    monitor: str | None = None
    more_is_better: bool | None = None
    best_epoch: int | None = None
    epochs: int = 0
    steps: int = 0
    seconds: float = 0
    ended_by: str | None = None
    #: Equal for two runs that validated on the same samples.
    validation_set: str | None = None
    notes: list[str] = field(default_factory=list)
    #: The hash of each of the user's source files.
    code: dict[str, str] = field(default_factory=dict)
    error: str | None = None
    #: With the best weights. Only from `feedline.train` in a single process.
    model: Any = field(default=None, repr=False)
    #: The `val_*` and the `test_*` scores of the trivial answer, and that answer in words.
    baseline: dict[str, float | None] = field(default_factory=dict)
    test_baseline: dict[str, float | None] = field(default_factory=dict)
    baseline_answer: str | None = None
    #: The positive one of two classes.
    positive: str | None = None
    #: The probability above which it is predicted. None is the likeliest class.
    threshold: float | None = None
    #: With `trainer.refit`: its `samples`, `epochs` and `steps`.
    refit: dict[str, int] | None = None
    #: For each class, its scores and its count among the validation samples.
    per_class: dict[str, dict[str, float | None]] = field(default_factory=dict)
    #: Of a cross-validation: the name of each fold's run, inside `folder`.
    folds: list[FoldName] = field(default_factory=list)
    #: Each fold's `oof_*` scores.
    fold_metrics: list[dict[str, float | None]] = field(default_factory=list)
    #: Of a fused model: the `val_*` scores with all inputs, and for each input those without it.
    #: Folds have the means of their runs'.
    with_all_inputs: dict[str, float | None] = field(default_factory=dict)
    without_input: dict[str, dict[str, float | None]] = field(default_factory=dict)

    def __getitem__(self, key: str) -> Any:
        return self.as_json()[key]

    @property
    def score(self) -> float | None:
        return self.metrics.get(self.score_name)

    @property
    def score_name(self) -> str:
        return f"{self.scored_on}_{self.monitor}"

    @property
    def scored_on(self) -> str:
        """The prefix of the metrics that judge it: a cross-validation's are out of fold."""
        return "oof" if self.folds else "val"

    def as_json(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION} | {key: getattr(self, key) for key in _KEYS}

    def write(self) -> None:
        write_json(self.folder / "result.json", self.as_json())

    @classmethod
    def read(cls, folder: Path) -> "Result | None":
        file = newest_version(folder / "result.json")
        try:
            content = parse_json(read_limited(file, MOST_JSON_BYTES).decode("utf-8-sig"), file)
            content = migrated({"format_version": 1} | content, RESULT_MIGRATIONS)
            known = {key: content[key] for key in _KEYS if key in content}
            result = _RESULT.validate_python({"folder": folder, **known})
        except FileNotFoundError:
            return None
        except ValidationError as error:
            key = error.errors()[0]["loc"][0]
            raise FeedlineError(f"{file} cannot be read: {key} is missing or not valid.") from None
        except (OSError, ValueError, TypeError) as error:
            raise FeedlineError(f"{file} cannot be read: {error}") from None
        result.metrics = defined(result.metrics)
        return result

    @classmethod
    def read_if_intact(cls, folder: Path) -> "Result | None":
        """For a run that goes on, and so writes the file again."""
        try:
            return cls.read(folder)
        except FeedlineError:
            return None


_RESULT = TypeAdapter(Result)


def defined(scores: Mapping[str, float | None]) -> dict[str, float | None]:
    """JSON has no NaN."""
    return {name: value if math.isfinite(value or 0) else None for name, value in scores.items()}


def write_metrics(folder: Path, history: list[dict[str, Any]], metrics: list[str]) -> None:
    """A column that an earlier release scored stays, even if it is no default any more."""
    stored = [name for row in history[:1] for name in row if name.startswith("val_")]
    scores = dict.fromkeys([*stored, "val_loss", *(f"val_{name}" for name in metrics)])
    columns = ["epoch", "step", "train_loss", *scores, "train_seconds", "data_wait_seconds"]
    rows = [[row.get(name) for name in columns] for row in history]
    write_rows(folder / "metrics.csv", [columns, *rows])
