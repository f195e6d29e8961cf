"""`feedline check`: audits the data that the same overrides would train on."""

from contextlib import ExitStack
from pathlib import Path

from feedline.audit.page import render
from feedline.audit.report import audit
from feedline.commands.arguments import take
from feedline.config.compose import compose
from feedline.config.overrides import quote_overrides
from feedline.data.loading.context import Setting
from feedline.errors import FeedlineError
from feedline.files.writing import write_json, write_text
from feedline.reporting.summary import aligned, describe_data
from feedline.runs.folder import new_folder
from feedline.runtime.terminal import log
from feedline.training.run import load_data


def run(arguments: list[str]) -> int:
    own, overrides = take(arguments, [], ["output"])
    job = compose(quote_overrides(overrides))
    dataset, data = job.config.dataset, None
    with ExitStack() as stack:
        try:
            data = stack.enter_context(load_data(job.config, Setting(is_audit=True)))
            log.info(aligned(describe_data(data)))
            report = audit(data)
        except FeedlineError as error:
            report, data = {"errors": [str(error)], "warnings": []}, None
        page = render(report, f"{dataset.format}, {dataset.path or 'the built-in sample'}", data)
    folder = (
        Path(own["output"]).expanduser() if own.get("output") else job.folder or new_folder("check")
    )
    folder.mkdir(parents=True, exist_ok=True)
    write_json(folder / "check.json", report)
    write_text(folder / "check.html", page)
    for warning in report["warnings"]:
        log.warning(warning)
    for text in report["errors"]:
        log.error(text)
    verdict = "" if report["errors"] else "Nothing would stop training. "
    log.info(f"{verdict}The report is {folder / 'check.html'}, with check.json beside it.")
    return int(bool(report["errors"]))
