"""`feedline doctor`: prints each finding as it comes, or all of them as JSON."""

import json
import logging
import textwrap
import time
from dataclasses import asdict
from typing import Any

from feedline.commands.arguments import parse_options, refuse_unknown
from feedline.config.traits import SHARED_KEYS
from feedline.config.validation import check_value
from feedline.doctor.checkup import checkup
from feedline.doctor.finding import Finding
from feedline.errors import counted
from feedline.runtime.terminal import log, terminal_output

_KEYS = ("trainer.device", "trainer.devices")
_STATUS_WIDTH, _CHECK_WIDTH = 9, 11


def run(arguments: list[str]) -> int:
    as_json = "--json" in arguments
    values, rest = parse_options([word for word in arguments if word != "--json"], [], _KEYS)
    refuse_unknown(rest)
    settings = {key: _checked(key, text) for key, text in values.items()}
    began, findings = time.monotonic(), []
    with terminal_output(logging.ERROR if as_json else logging.INFO):
        for finding in checkup(
            settings.get("trainer.device", "auto"), settings.get("trainer.devices")
        ):
            findings.append(finding)
            log.info(_lines(finding))
        seconds = round(time.monotonic() - began, 1)
        log.info(f"\n{_verdict(findings)} The checks took {seconds:.0f} s.")
    is_fit = not any(finding.status == "failed" for finding in findings)
    if as_json:
        report = {"fit": is_fit, "seconds": seconds, "findings": list(map(asdict, findings))}
        print(json.dumps(report, indent=2))
    return 0 if is_fit else 1


def _checked(key: str, text: str) -> Any:
    return check_value(SHARED_KEYS[key].hint, int(text) if text.isdecimal() else text, key)


def _lines(finding: Finding) -> str:
    line = f"{finding.status:<{_STATUS_WIDTH}}{finding.check:<{_CHECK_WIDTH}}{finding.summary}"
    if finding.remedy is None:
        return line
    return f"{line}\n{textwrap.indent(finding.remedy, ' ' * (_STATUS_WIDTH + _CHECK_WIDTH))}"


def _verdict(findings: list[Finding]) -> str:
    statuses = [finding.status for finding in findings]
    if failures := statuses.count("failed"):
        return f"{counted(failures, 'check')} failed. For a bug report: feedline doctor --json."
    if warnings := statuses.count("warning"):
        return f"This machine is fit to train, with {counted(warnings, 'warning')}."
    return "This machine is fit to train."
