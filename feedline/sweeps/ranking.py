"""Runs side by side, the best first, with the settings in which they differ."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import mean, stdev
from typing import Any

from feedline.config.overrides import as_typed, key_of
from feedline.errors import FeedlineError, printable
from feedline.runs.format.job import read_job
from feedline.runs.format.result import Result
from feedline.runtime.terminal import log

#: A row of the table, by its columns' names.
Record = dict[str, Any]
# The table in the terminal shows no more of the varied keys than this; `summary.csv` has all.
_MOST_KEYS_SHOWN = 6
_NO_SETTINGS = ("hydra", "resume", "trust")


@dataclass(frozen=True)
class Entry:
    """One run in a ranking."""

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
    def is_ranked(self) -> bool:
        return self.result.score is not None and self.result.status != "failed"

    @property
    def lacks_folds(self) -> bool:
        """A cross-validation that was pruned has been scored on fewer samples than the others."""
        return bool(self.result.folds) and self.result.ended_by == "pruning"


@dataclass(frozen=True)
class Folds:
    """The runs that differ only in their fold."""

    entries: list[Entry]

    def scores(self) -> dict[str, float]:
        """Each metric's mean and sample standard deviation, if every fold has it."""
        scores = {}
        for name in self.entries[0].result.metrics:
            values = [entry.result.metrics.get(name) for entry in self.entries]
            defined = [value for value in values if value is not None]
            if len(defined) == len(values):
                scores[f"{name}_mean"] = mean(defined)
                scores[f"{name}_std"] = stdev(defined)
        return scores

    def sort_key(self) -> tuple[int, float]:
        """A mean over more folds comes before any mean over fewer."""
        result = self.entries[0].result
        score = self.scores()[f"val_{result.monitor}_mean"]
        return -len(self.entries), -score if result.more_is_better else score

    def text(self, varied: list[str]) -> str:
        settings = self.entries[0].settings
        name = f"val_{self.entries[0].result.monitor}"
        scores = self.scores()
        shown = "".join(f"  {key}={settings[key]}" for key in varied if key in settings)
        return (
            f"Over {len(self.entries)} of {settings['split.folds']} folds: {name} "
            f"{_cell(scores[f'{name}_mean'])}, std {scores[f'{name}_std']:#.2g}{shown}"
        )


class Ranking:
    """Runs that validated on other samples, or by another metric, are told apart."""

    def __init__(self, folders: Iterable[Path], root: Path) -> None:
        entries = [_read_entry(folder, root) for folder in sorted(folders)]
        scored = [entry for entry in entries if entry.result.score is not None]
        #: The scores that the runs were judged by, such as `val_accuracy`.
        self.score_names = list(dict.fromkeys(entry.result.score_name for entry in scored))
        self._validation_sets = list(
            dict.fromkeys(entry.result.validation_set for entry in scored if not entry.lacks_folds)
        )
        self.varied = _varied_keys(entries)
        ranked = sorted((entry for entry in entries if entry.is_ranked), key=self._sort_key)
        self.entries = ranked + [entry for entry in entries if not entry.is_ranked]

    def _sort_key(self, entry: Entry) -> tuple[int, bool, float, float]:
        """By metric, then by score. The lower loss breaks a tie."""
        result = entry.result
        assert result.score is not None
        score = -result.score if result.more_is_better else result.score
        loss = result.metrics.get(f"{result.scored_on}_loss")
        return (
            self._monitor_index(entry),
            entry.lacks_folds,
            score,
            math.inf if loss is None else loss,
        )

    def _monitor_index(self, entry: Entry) -> int:
        return self.score_names.index(entry.result.score_name)

    def best(self) -> Entry | None:
        return next((entry for entry in self.entries if entry.is_ranked), None)

    def folds(self) -> list[Folds]:
        """Each cross-validation among the runs, the best mean first."""
        by_settings: dict[tuple[str | None, frozenset[tuple[str, str]]], list[Entry]] = {}
        for entry in self.entries:
            settings = entry.settings
            is_one_fold = "split.folds" in settings and not entry.result.folds
            if is_one_fold and entry.is_ranked and entry.result.status == "finished":
                settings.pop("split.fold", None)
                shared = (entry.result.monitor, frozenset(settings.items()))
                by_settings.setdefault(shared, []).append(entry)
        folds = [Folds(entries) for entries in by_settings.values() if len(entries) > 1]
        # Scores of two metrics cannot be compared, so the first metric's runs come first.
        return sorted(
            folds, key=lambda group: (self._monitor_index(group.entries[0]), group.sort_key())
        )

    def records(self) -> list[Record]:
        over_folds = {
            entry.name: folds.scores() for folds in self.folds() for entry in folds.entries
        }
        return [
            {
                "rank": rank if entry.is_ranked else None,
                "run": entry.name,
                "status": entry.status,
                **{key: entry.settings.get(key) for key in self.varied},
                **entry.result.metrics,
                **over_folds.get(entry.name, {}),
                "best_epoch": entry.result.best_epoch,
                "validation_set": entry.result.validation_set,
            }
            for rank, entry in enumerate(self.entries, 1)
        ]

    def rows(self) -> list[list[Any]]:
        """The header and the rows of `summary.csv`."""
        records = self.records()
        columns = list(dict.fromkeys(column for record in records for column in record))
        return [columns, *([record.get(column) for column in columns] for record in records)]

    def text(self) -> str:
        lines = self._table_lines()
        all_folds = self.folds()
        varied_beside_fold = [key for key in self.varied if key != "split.fold"]
        lines += [folds.text(varied_beside_fold) for folds in all_folds]
        if all_folds:
            lines.append(
                "Each fold's epoch was chosen on that fold, which flatters these means. The oof_* "
                "scores of split.fold=all were not."
            )
        if len(self._validation_sets) > 1 and not all_folds:
            lines.append(
                "These runs were scored on different splits or data: compare only within a split."
            )
        return "\n".join(lines)

    def _table_lines(self) -> list[str]:
        records = self.records()
        columns = ["rank"]
        if len(self._validation_sets) > 1:
            columns.append("split")
            labels = {name: f"#{number}" for number, name in enumerate(self._validation_sets, 1)}
            records = [
                record | {"split": labels.get(record["validation_set"])} for record in records
            ]
        for name in self.score_names:
            _, _, monitor = name.partition("_")
            spread = [f"{name}_std"] if name.startswith("oof_") else []
            for score in (name, *spread, f"test_{monitor}"):
                is_known = any(record.get(score) is not None for record in records)
                if is_known and score not in columns:
                    columns.append(score)
        columns += [*self.varied[:_MOST_KEYS_SHOWN], "status", "run"]
        rows = [[_cell(record.get(column)) for column in columns] for record in records]
        return _aligned([columns, *rows])


def _read_entry(folder: Path, root: Path) -> Entry:
    try:
        overrides = [as_typed(override) for override in read_job(folder).overrides]
        result = Result.read(folder) or Result(folder, "interrupted")
    except FeedlineError as error:
        log.warning(error)
        overrides = []
        result = Result(folder, "failed")
    overrides = [
        override for override in overrides if not key_of(override).startswith(_NO_SETTINGS)
    ]
    return Entry(_run_name(folder, root), result, overrides)


def _run_name(folder: Path, root: Path) -> str:
    if folder == root:
        return folder.resolve().name
    if folder.is_relative_to(root):
        return folder.relative_to(root).as_posix()
    return folder.name


def _varied_keys(entries: list[Entry]) -> list[str]:
    all_settings = [entry.settings for entry in entries]
    keys = dict.fromkeys(key for settings in all_settings for key in settings)
    return [key for key in keys if len({settings.get(key) for settings in all_settings}) > 1]


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _cell(value: object) -> str:
    if value is None:
        return ""
    return format(value, "#.4g") if isinstance(value, float) else printable(str(value))
