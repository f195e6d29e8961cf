"""`feedline check`: audits the data that the same overrides would train on."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from feedline.audit.page import render
from feedline.audit.report import audit
from feedline.commands.arguments import parse_options
from feedline.config.compose import compose
from feedline.config.job import Job
from feedline.config.overrides import quote_overrides
from feedline.data.loading.context import Purpose
from feedline.errors import FeedlineError
from feedline.files.writing import write_json, write_text
from feedline.reporting.summary import aligned, describe_data
from feedline.runs.folder import new_folder
from feedline.runs.trust import consent_of, without_trust
from feedline.runtime.terminal import log
from feedline.training.run import load_without_training


def run(arguments: list[str]) -> int:
    values, overrides = parse_options(arguments, [], ["output"])
    overrides, trusts_all = without_trust(overrides)
    job = compose(quote_overrides(overrides))
    report, page = _report_and_page(job, trusts_all=trusts_all)
    if values.get("output"):
        folder = Path(values["output"]).expanduser()
    else:
        folder = job.folder or new_folder("check")
    folder.mkdir(parents=True, exist_ok=True)
    write_json(folder / "check.json", report)
    write_text(folder / "check.html", page)
    for warning in report["warnings"]:
        log.warning(warning)
    for error in report["errors"]:
        log.error(error)
    verdict = "" if report["errors"] else "Nothing would stop training. "
    log.info(f"{verdict}The report is {folder / 'check.html'}, with check.json beside it.")
    return 1 if report["errors"] else 0


def _report_and_page(job: Job, *, trusts_all: bool) -> tuple[dict[str, Any], str]:
    # This command takes nothing from a run that `resume` names.
    config = replace(job.config, resume=None)
    job = replace(job, config=config)
    consent = consent_of(job, trusts_all=trusts_all)
    title = f"{config.dataset.format}, {config.dataset.path or 'the built-in sample'}"
    try:
        with load_without_training(job, consent, purpose=Purpose.CHECK) as data:
            log.info(aligned(describe_data(data)))
            report = audit(data)
            return report, render(report, title, data)
    except FeedlineError as error:
        report = {"errors": [str(error)], "warnings": []}
        return report, render(report, title, None)
