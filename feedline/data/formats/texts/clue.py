"""The files of a CLUE task as sources, and the lines of a submission to the benchmark."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from feedline.config.schema import DatasetConfig
from feedline.data.formats.tables.column_names import find_column, find_optional_column
from feedline.data.formats.tables.schema import Schema
from feedline.data.formats.tables.text.pieces import TextFile
from feedline.data.formats.texts.clue_files import choose_files, first_records
from feedline.data.formats.texts.clue_tasks import (
    DESCRIPTION_KEYS,
    ID_KEYS,
    LABEL_KEYS,
    TASKS,
    WHY_LEFT_OUT,
    ClueTask,
    Record,
    are_as_published,
    label_of,
    task_of,
)
from feedline.data.formats.texts.lines import LineTable
from feedline.data.formats.texts.roles import LABEL, Roles
from feedline.data.formats.texts.sources import CorpusSource, corpus_schema
from feedline.errors import DamagedSample, FeedlineError, listing
from feedline.files.json_text import parse_json
from feedline.files.system import is_file

_LABELS_FILE = "labels.json"


@dataclass(frozen=True)
class _Benchmark:
    """What a run keeps, in order to read the test file and to write its submission."""

    task: str
    #: For each label, the further keys of its lines in a submission.
    descriptions: dict[str, dict[str, str]]


def trained_task(inferred: object) -> ClueTask | None:
    """None for a run that was trained on something else."""
    if not isinstance(inferred, dict) or "clue" not in inferred:
        return None
    return TASKS.get(inferred["clue"]["task"])


def holds_clue(config: DatasetConfig) -> bool:
    """For a trained run, any JSON lines with the keys of its task will do."""
    try:
        records = first_records(choose_files(config)[0]["train"][0], config)
    except FeedlineError:
        return False
    if task := trained_task(config.inferred):
        return bool(records) and all(key in records[0] for key in task.keys)
    return not config.options and are_as_published(records)


class ClueTable(LineTable):
    """The task's texts, the label, and then each other key as it is written."""

    def __init__(self, path: Path, task: ClueTask, config: DatasetConfig) -> None:
        records = first_records(path, config)
        keys = dict.fromkeys(key for record in records for key in record)
        self.has_labels = any(map(label_of, records))
        self._task = task
        self._other_keys = [key for key in keys if key not in (*task.texts, *LABEL_KEYS)]
        names = [*task.texts, *([LABEL] if self.has_labels else []), *self._other_keys]
        super().__init__(TextFile.from_config(path, config), names)

    def row(self, line: str, number: int) -> list[str] | None:
        if not line.strip():
            return None
        record = self._record(line, number)
        try:
            cells = self._task.texts_of(record)
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            problem = f"it has no key {error}" if isinstance(error, KeyError) else error
            raise DamagedSample(
                f"{self.place(number)}, is no record of {self._task.name}: {problem}."
            ) from None
        if self.has_labels:
            cells.append(label_of(record))
        cells += ["" if record.get(key) is None else str(record[key]) for key in self._other_keys]
        # JSON can spell half of a surrogate pair, which is no character.
        return [cell.encode(errors="replace").decode() for cell in cells]

    def records(self) -> Iterator[Record]:
        return (self._record(line, number) for number, line in self.all_lines() if line.strip())

    def _record(self, line: str, number: int) -> Record:
        try:
            record = parse_json(line, f"{self.place(number)},")
        except FeedlineError as error:
            raise DamagedSample(str(error)) from None
        if not isinstance(record, dict):
            raise DamagedSample(f"{self.place(number)}, is no record with keys.")
        return record


class ClueSource(CorpusSource):
    def __init__(
        self,
        tables: Sequence[ClueTable],
        schema: Schema,
        all_tables: Sequence[ClueTable],
        notes: Sequence[str],
        benchmark: _Benchmark,
    ) -> None:
        super().__init__(tables, schema, all_tables, notes)
        self._clue_tables, self._benchmark = tables, benchmark

    @property
    def inferred(self) -> Any:  # type: ignore[override]
        return super().inferred | {"clue": vars(self._benchmark)}

    def submission_lines(self, predictions: Iterable[str]) -> Iterator[dict[str, Any]]:
        """Each has the record's own id, or else its position."""
        records = (record for table in self._clue_tables for record in table.records())
        for position, (record, label) in enumerate(zip(records, predictions, strict=True)):
            record_id = next((record[key] for key in ID_KEYS if key in record), position)
            yield {"id": record_id, "label": label, **self._benchmark.descriptions.get(label, {})}


def clue_sources(config: DatasetConfig) -> dict[str, ClueSource]:
    files, notes = choose_files(config)
    first_file = files["train"][0]
    records = first_records(first_file, config)
    task = trained_task(config.inferred) or task_of(records)
    if task is None:
        TextFile.from_config(first_file, config).head()  # It names a wrong encoding.
        raise FeedlineError(
            f"{first_file} is not JSON lines with the keys of one of CLUE's classification tasks: "
            f"{listing(list(TASKS), 7)}. dataset=json reads any other."
        )
    parts = {part: [ClueTable(path, task, config) for path in files[part]] for part in files}
    all_tables = [table for tables in parts.values() for table in tables]
    unlabelled = [table.path for table in all_tables if not table.has_labels]
    if unlabelled and config.has_target:
        raise FeedlineError(f"{unlabelled[0]} has no labels. It is for feedline predict.")
    roles = _roles(parts["train"][0], task, config)
    if trained_task(config.inferred):
        benchmark = _Benchmark(**config.inferred["clue"])
    else:
        benchmark = _Benchmark(task.name, _descriptions(first_file, records, config))
        notes = [f"This is CLUE's {task.name}.", *notes, *_why_left_out(roles, task, config)]
    schema = corpus_schema(parts["train"], config, roles, has_classes=True)
    return {part: ClueSource(parts[part], schema, all_tables, notes, benchmark) for part in parts}


def _roles(table: ClueTable, task: ClueTask, config: DatasetConfig) -> Roles:
    texts, label = list(task.texts), LABEL
    if config.inferred is None:
        if isinstance(config.text, list) and config.text:
            texts = [find_column(wanted, table.names, "dataset.text") for wanted in config.text]
        dropped = [find_column(wanted, table.names, "dataset.drop") for wanted in config.drop]
        if config.has_target and config.target is not None:
            label = find_column(config.target, table.names, "dataset.target")
        texts = [name for name in texts if name not in (*dropped, label)]
    return Roles(table.names, texts, label)


def _why_left_out(roles: Roles, task: ClueTask, config: DatasetConfig) -> list[str]:
    asked = [find_optional_column(name, roles.names) for name in config.drop + config.split_columns]
    known = {*asked, *roles.texts, roles.label, LABEL, *task.keys, *task.texts, *ID_KEYS}
    names_of_reason: dict[str, list[str]] = {}
    for name in roles.names:
        if name not in known:
            reason = WHY_LEFT_OUT.get(name, "no part of the task")
            names_of_reason.setdefault(reason, []).append(name)
    reasons = [f"{listing(names)} ({reason})" for reason, names in names_of_reason.items()]
    return [f"Left out: {'; '.join(reasons)}."] if reasons else []


def _descriptions(
    training_file: Path, records: list[Record], config: DatasetConfig
) -> dict[str, dict[str, str]]:
    """From labels.json, and for a label that it lacks from the first training records."""
    listed = training_file.with_name(_LABELS_FILE)
    if is_file(listed):
        with suppress(FeedlineError):  # The benchmark scores only the label.
            records = records + first_records(listed, config)
    return {
        label_of(record): {key: str(record[key])}
        for record in records
        for key in DESCRIPTION_KEYS
        if key in record
    }
