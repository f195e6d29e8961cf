"""result.json and metrics.csv."""

import csv
import io
import json
import math
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

from feedline.errors import FeedlineError
from feedline.files.writing import write_json, write_text

FORMAT_VERSION = 1
Status = Literal["finished", "interrupted", "failed"]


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

    def __getitem__(self, key: str) -> Any:
        return self.as_json()[key]

    @property
    def score(self) -> float | None:
        return self.metrics.get(f"val_{self.monitor}")

    def as_json(self) -> dict[str, Any]:
        stored = [one.name for one in fields(self) if one.name not in ("folder", "model")]
        return {"format_version": FORMAT_VERSION} | {name: getattr(self, name) for name in stored}

    def write(self) -> None:
        write_json(self.folder / "result.json", self.as_json())

    @classmethod
    def read(cls, folder: Path) -> "Result | None":
        try:
            content = json.loads((folder / "result.json").read_bytes())
            return cls(
                folder,
                **{one.name: content[one.name] for one in fields(cls) if one.name in content},
            )
        except FileNotFoundError:
            return None
        except (OSError, ValueError, TypeError) as error:
            raise FeedlineError(f"{folder / 'result.json'} cannot be read: {error}") from None


def defined(scores: dict[str, float]) -> dict[str, float | None]:
    """JSON has no NaN."""
    return {name: value if math.isfinite(value) else None for name, value in scores.items()}


def write_metrics(folder: Path, history: list[dict[str, Any]], metrics: list[str]) -> None:
    scores = [f"val_{name}" for name in ("loss", *metrics)]
    columns = ["epoch", "step", "train_loss", *scores, "train_seconds", "data_wait_seconds"]
    write_rows(
        folder / "metrics.csv", [columns, *([row.get(name) for name in columns] for row in history)]
    )


def write_rows(path: Path, rows: list[list[Any]]) -> None:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([map(as_cell, row) for row in rows])
    write_text(path, text.getvalue())


def as_cell(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets an apostrophe. Numbers do not."""
    if not isinstance(value, str) or not value.lstrip().startswith(("=", "+", "-", "@")):
        return value
    try:
        return value if math.isfinite(float(value)) else f"'{value}"
    except ValueError:
        return f"'{value}"
