"""Runs side by side, the best first, with the settings in which they differ."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import mean, stdev
from typing import Any

from feedline.config.overrides import key_of, parse
from feedline.errors import FeedlineError
from feedline.runs.folder import RunFolder
from feedline.runs.result import Result


@dataclass
class Entry:
    name: str
    result: Result
    #: As a shell would hand them over.
    overrides: list[str]

    @property
    def settings(self) -> dict[str, str]:
        return {key_of(override): override.partition("=")[2] for override in self.overrides}

    @property
    def status(self) -> str:
        return "pruned" if self.result.ended_by == "pruning" else self.result.status

    @property
    def scored_on(self) -> tuple[Any, Any]:
        return self.result.validation_set, self.result.monitor


@dataclass
class Folds:
    entries: list[Entry]

    def scores(self) -> dict[str, float]:
        """Each metric's mean and sample standard deviation."""
        found: dict[str, float] = {}
        for name in self.entries[0].result.metrics:
            values: list[Any] = [entry.result.metrics.get(name) for entry in self.entries]
            if None not in values:
                found |= {f"{name}_mean": mean(values), f"{name}_std": stdev(values)}
        return found

    @property
    def order(self) -> tuple[int, float]:
        result = self.entries[0].result
        score = self.scores()[f"val_{result.monitor}_mean"]
        return -len(self.entries), -score if result.more_is_better else score

    def text(self, varied: list[str]) -> str:
        first, scores = self.entries[0], self.scores()
        name = f"val_{first.result.monitor}"
        settings = "".join(
            f"  {key}={first.settings[key]}" for key in varied if key in first.settings
        )
        return (
            f"Over {len(self.entries)} of {first.settings['split.folds']} folds: {name} "
            f"{_cell(scores[f'{name}_mean'])}, std {scores[f'{name}_std']:#.2g}{settings}"
        )


class Ranking:
    """Runs that validated on other samples, or by another metric, are told apart."""

    def __init__(self, folders: Iterable[Path], root: Path) -> None:
        entries = [_entry(folder, root) for folder in sorted(folders)]
        scored = [entry for entry in entries if entry.result.score is not None]
        self._sets = list(dict.fromkeys(entry.scored_on for entry in scored))
        self.entries = sorted(entries, key=self._order)
        keys = dict.fromkeys(key for entry in entries for key in entry.settings)
        self._varied = [key for key in keys if len({one.settings.get(key) for one in entries}) > 1]

    def _order(self, entry: Entry) -> tuple:
        result = entry.result
        if result.score is None or result.status == "failed":
            return (True,)
        monitors = [monitor for _, monitor in self._sets]
        score = -result.score if result.more_is_better else result.score
        return False, monitors.index(result.monitor), score, result.metrics["val_loss"]

    def best(self) -> Entry | None:
        first = self.entries[0] if self.entries else None
        return first if first and self._order(first) != (True,) else None

    def folds(self) -> list["Folds"]:
        """The runs that differ only in their fold, together; the best mean first."""
        together: dict[tuple, list[Entry]] = {}
        for entry in self.entries:
            if "split.folds" in entry.settings and self._order(entry) != (True,):
                others = sorted(item for item in entry.settings.items() if item[0] != "split.fold")
                together.setdefault(tuple(others), []).append(entry)
        found = [Folds(entries) for entries in together.values() if len(entries) > 1]
        return sorted(found, key=lambda folds: folds.order)

    def records(self) -> list[dict[str, Any]]:
        over_folds = {one.name: folds.scores() for folds in self.folds() for one in folds.entries}
        return [
            {
                "rank": None if self._order(entry) == (True,) else rank,
                "run": entry.name,
                "status": entry.status,
                **{key: entry.settings.get(key) for key in self._varied},
                **entry.result.metrics,
                **over_folds.get(entry.name, {}),
                "best_epoch": entry.result.best_epoch,
                "validation_set": entry.result.validation_set,
            }
            for rank, entry in enumerate(self.entries, 1)
        ]

    def rows(self) -> list[list[Any]]:
        records = self.records()
        columns = list(dict.fromkeys(key for record in records for key in record))
        return [columns, *([record.get(key) for key in columns] for record in records)]

    def text(self) -> str:
        monitors = dict.fromkeys(monitor for _, monitor in self._sets)
        scores = [f"{side}_{monitor}" for monitor in monitors for side in ("val", "test")]
        records = self.records()
        scores = [
            name for name in scores if any(record.get(name) is not None for record in records)
        ]
        columns = ["rank", *scores, *self._varied[:6], "status", "run"]
        splits = list(dict.fromkeys(split for split, _ in self._sets))
        if len(splits) > 1:
            columns.insert(1, "split")
            for record in records:
                if record["validation_set"] in splits:
                    record["split"] = f"#{splits.index(record['validation_set']) + 1}"
        table = [columns, *([_cell(record.get(key)) for key in columns] for record in records)]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
        for folds in self.folds():
            lines.append(folds.text([key for key in self._varied if key != "split.fold"]))
        if len(splits) > 1 and not self.folds():
            lines.append(
                "These runs were scored on different splits or data: compare only within a split."
            )
        return "\n".join(lines)


def _entry(folder: Path, root: Path) -> Entry:
    name = folder.relative_to(root).as_posix() if folder.is_relative_to(root) else folder.name
    try:
        overrides = [_as_typed(one) for one in RunFolder(folder).saved_job().overrides]
        result = Result.read(folder) or Result(folder, "interrupted")
    except FeedlineError:
        overrides, result = [], Result(folder, "failed")
    kept = [one for one in overrides if not key_of(one).startswith(("hydra", "resume"))]
    return Entry(folder.resolve().name if name == "." else name, result, kept)


def _as_typed(override: str) -> str:
    key, _, value = override.partition("=")
    return f"{key}={parse(override).value()}" if value[:1] in ("'", '"') else override


def _cell(value: Any) -> str:
    return (
        "" if value is None else format(value, "#.4g") if isinstance(value, float) else str(value)
    )
