"""`feedline check`: audits the data that the same overrides would train on."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from feedline.audit.doubts import TABLE_COLUMNS, Doubts, NotRanked, find_doubts
from feedline.audit.page import render
from feedline.audit.report import Report, audit
from feedline.commands.arguments import parse_options
from feedline.config.compose import compose
from feedline.config.job import Job
from feedline.config.overrides import quote_overrides
from feedline.data.loading.context import Purpose
from feedline.data.loading.data import Data
from feedline.errors import FeedlineError, printable
from feedline.files.spreadsheets import write_rows
from feedline.files.writing import write_json, write_text
from feedline.reporting.summary import aligned, describe_data
from feedline.runs.folder import new_folder
from feedline.runs.trust import consent_of, without_trust
from feedline.runtime.terminal import log
from feedline.training.run import load_without_training
from feedline.training.setup.pretrained import is_pretrained

_TABLE = "check_samples.csv"


def run(arguments: list[str]) -> int:
    values, overrides = parse_options(arguments, [], ["output"])
    overrides, trusts_all = without_trust(overrides)
    job = compose(quote_overrides(overrides))
    report, page, table = _check(job, trusts_all=trusts_all)
    if values.get("output"):
        folder = Path(values["output"]).expanduser()
    else:
        folder = job.folder or new_folder("check")
    folder.mkdir(parents=True, exist_ok=True)
    write_json(folder / "check.json", report)
    write_text(folder / "check.html", page)
    if table:
        write_rows(folder / _TABLE, [TABLE_COLUMNS, *table])
    else:
        _remove_table_of_earlier_check(folder / _TABLE)
    for warning in report["warnings"]:
        log.warning(printable(warning))
    for error in report["errors"]:
        log.error(error)
    verdict = "" if report["errors"] else "Nothing would stop training. "
    beside = f"check.json and {_TABLE}" if table else "check.json"
    log.info(f"{verdict}The report is {folder / 'check.html'}, with {beside} beside it.")
    return 1 if report["errors"] else 0


def _check(job: Job, *, trusts_all: bool) -> tuple[Report, str, list[list[Any]]]:
    """The report, its page and, where labels or outliers are ranked, a row for each sample."""
    # This command takes nothing from a run that `resume` names.
    config = replace(job.config, resume=None)
    job = replace(job, config=config)
    consent = consent_of(job, trusts_all=trusts_all)
    title = f"{config.dataset.format}, {config.dataset.path or 'the built-in sample'}"
    try:
        with load_without_training(job, consent, purpose=Purpose.CHECK) as data:
            log.info(aligned(describe_data(data)))
            doubts, about_doubts = _doubts(data)
            report, lines, exhibits = audit(data, doubts)
            if lines:
                log.info(aligned([(printable(title), printable(line)) for title, line in lines]))
            if about_doubts:
                log.info(printable(about_doubts))
                report["notes"] = [*report["notes"], about_doubts]
            page = render(report, title, data, exhibits)
            return report, page, list(doubts.table()) if doubts else []
    except FeedlineError as error:
        report = {"errors": [str(error)], "warnings": []}
        return report, render(report, title, None, []), []


def _doubts(data: Data) -> tuple[Doubts | None, str]:
    """With a line on how they were found, or on how they can be."""
    try:
        doubts = find_doubts(data)
    except NotRanked as reason:
        # The bundled encoders take images and texts, so the hint would not help with a table.
        is_relevant = data.is_one_image or data.spec.is_mixed or is_pretrained(data.config.model)
        return None, str(reason) if is_relevant else ""
    return doubts, doubts.describe()


def _remove_table_of_earlier_check(path: Path) -> None:
    header = ",".join(TABLE_COLUMNS).encode()
    with suppress(OSError):
        with path.open("rb") as file:
            is_of_a_check = file.read(len(header)) == header
        if is_of_a_check:
            path.unlink()
