"""`feedline explain`: which inputs a run goes by, overall and for each sample."""

import sys
from contextlib import suppress
from pathlib import Path

from feedline.commands.arguments import parse_options
from feedline.errors import FeedlineError, counted, listing, printable, suggestion
from feedline.inference.explain.explanation import explain
from feedline.inference.explain.findings import Findings, decimals_for
from feedline.inference.explain.output.folder import PAGE, output_folder
from feedline.inference.explain.request import Request
from feedline.runs.folder import new_folder
from feedline.runtime.terminal import log

_KEYS = ("input", "output", "samples", "columns", "answer", "background", "background_rows")
_MOST_PRINTED, _LONGEST_NAME = 10, 40


def run(arguments: list[str]) -> int:
    values, overrides = parse_options(arguments, ["run"], _KEYS)
    request = _request(values, overrides)
    folder = Path(values["output"]).expanduser() if "output" in values else new_folder("explain")
    try:
        with output_folder(folder) as output:
            findings = explain(request, output)
            beside = output.write(findings)
    finally:
        if "output" not in values:
            with suppress(OSError):  # Only an empty folder goes.
                folder.rmdir()
    log.info("\n".join(map(printable, _summary(findings))))
    log.info(f"The page is {folder / PAGE}, with {listing(beside)} beside it.")
    return 0


def _request(values: dict[str, str], overrides: list[str]) -> Request:
    for name, value in values.items():
        if not value:
            raise FeedlineError(f"{name}= has no value. Give it one, or leave it out.")
    for override in overrides:
        name = override.partition("=")[0]
        # Every key of a run that can be set here has a dot.
        if "." not in name and name not in ("dataset", "trust"):
            hint = suggestion(name, [*_KEYS, "trust"]) or " --help shows what this command takes."
            raise FeedlineError(f"Unknown argument {override}.{hint}")
    return Request(
        run=Path(values["run"]).expanduser(),
        input=values.get("input"),
        background=values.get("background"),
        answer=values.get("answer"),
        samples=_count(values, "samples"),
        background_rows=_count(values, "background_rows", takes_all=False),
        columns=_count(values, "columns") or Request.columns,
        overrides=overrides,
    )


def _count(values: dict[str, str], name: str, *, takes_all: bool = True) -> int | None:
    text = values.get(name)
    if text is None:
        return None
    if text == "all" and takes_all:
        return sys.maxsize
    if not text.isdecimal() or not int(text):
        also = ", or all" if takes_all else ""
        raise FeedlineError(f"{name}={text} is not valid: expected a whole number above 0{also}.")
    return int(text)


def _summary(findings: Findings) -> list[str]:
    lines = [f"Explained {len(findings.samples):,} of {findings.available:,} {findings.source}."]
    lines += findings.notes
    if shares := findings.shares():
        lines.append(f"Shares: {listing([f'{name} {share:.0%}' for name, share in shares])}")
    if ranking := findings.ranking():
        # The columns that count as one come last, however much they matter.
        joined = [row for row in ranking[_MOST_PRINTED:] if row.column.own_index is None]
        ranking = ranking[:_MOST_PRINTED] + joined
        lines.append(f"Importance is {findings.about_importance}:")
        decimals = decimals_for(max(abs(row.importance) for row in ranking))
        names = [row.column.name[:_LONGEST_NAME] for row in ranking]
        values = [f"{row.importance:z.{decimals}f}" for row in ranking]
        for name, value, row in zip(names, values, ranking, strict=True):
            spread = "" if row.spread is None else f" +- {row.spread:.{decimals}f}"
            lines.append(
                f"  {name:<{max(map(len, names))}}  {value:>{max(map(len, values))}}{spread}"
            )
    return lines + _top_word_lines(findings)


def _top_word_lines(findings: Findings) -> list[str]:
    top_words = findings.top_words
    if not top_words:
        return []
    samples = counted(findings.word_tally.samples, "sample")
    lines = [f"The words that speak most for each answer, in {samples}:"]
    for (heading, name), words in list(top_words.items())[:_MOST_PRINTED]:
        where = f", in {name[:_LONGEST_NAME]}" if findings.has_several_texts else ""
        texts = [word.text[:_LONGEST_NAME] for word in words[:_MOST_PRINTED]]
        lines.append(f"  {heading[:_LONGEST_NAME]}{where}: {'  '.join(texts)}")
    if len(top_words) > _MOST_PRINTED:
        lines.append(f"  and {len(top_words) - _MOST_PRINTED:,} more")
    return lines
