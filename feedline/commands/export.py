"""`feedline export`: the model for use without feedline."""

import os
import shlex
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from feedline.commands.arguments import output_path, parse_options, refuse_unknown
from feedline.config.overrides import key_of, value_of
from feedline.errors import FeedlineError, listing
from feedline.inference.config import with_threshold
from feedline.inference.export import Standalone, description, export, files
from feedline.inference.export.assembly import (
    install_command,
    is_own_script,
    script_input,
    script_text,
)
from feedline.inference.export.columns import NoScript
from feedline.inference.export.instructions import instructions
from feedline.inference.trained_run import TrainedRun
from feedline.runs.folds import members_of
from feedline.runtime.terminal import log


def run(arguments: list[str]) -> int:
    values, overrides = parse_options(arguments, ["run"], ["output"])
    refuse_unknown([argument for argument in overrides if "=" not in argument])
    output = output_path(values.get("output", "model.onnx"))
    if output.suffix not in (".onnx", ".pt2"):
        raise FeedlineError(f"output={output} must end in .onnx or, for torch.export, in .pt2")
    as_onnx = output.suffix == ".onnx"
    script = output.with_name(f"{output.stem}_predict.py")
    if as_onnx and os.path.lexists(script) and not (script.is_file() and is_own_script(script)):
        raise files.not_our_own(script)
    folder = Path(values["run"]).expanduser()
    runs = [TrainedRun(path, None, overrides, folds_folder=folder) for path in members_of(folder)]
    runs = runs or [TrainedRun(folder, overrides=overrides)]
    earlier = files.earlier_files(output)
    with ExitStack() as guards:
        for trained in runs:
            guards.enter_context(trained.guarded())
            _apply_threshold(trained, trained.changes_in(overrides))
        by_ending = Standalone(*runs).files()
        vocabularies = {files.beside(output, ending): file for ending, file in by_ending.items()}
        files.check_may_be_written(vocabularies, earlier)
        content, difference = export(*runs, as_onnx=as_onnx)
        about = description(*runs) | (_for_script(runs) if as_onnx else {})
    if by_ending:
        about["files"] = files.digests(by_ending)
    json_file = files.beside(output, ".json")
    written = {output: content, json_file: files.json_content(about), **vocabularies}
    has_script = "script" in about
    files.write_together(written | ({script: script_text(about).encode()} if has_script else {}))
    # These were written for the model that has been replaced.
    for path in set(earlier) - written.keys():
        path.unlink()
    if as_onnx and not has_script:
        script.unlink(missing_ok=True)

    model = f"the ensemble of {len(runs)} runs" if len(runs) > 1 else "the model"
    others = ", ".join(map(str, [json_file, *vocabularies]))
    log.info(f"Wrote {output}, which matches {model} within {difference:.1e}, and {others}")
    if has_script:
        _say_how_to_call(script, about)
    elif as_onnx:
        log.warning(
            f"There is no {script}, since {about['no_script']}. "
            f"{json_file} says what the model takes."
        )
    return 0


def _apply_threshold(trained: TrainedRun, changes: list[str]) -> None:
    """No other setting may change."""
    takes_one = "threshold" in trained.plain_task().honours
    thresholds = [item for item in changes if takes_one and key_of(item) == "trainer.threshold"]
    refuse_unknown([item for item in changes if item not in thresholds])
    if thresholds:
        trained.config = with_threshold(trained.config, trained.saved, value_of(thresholds[-1]))


def _say_how_to_call(script: Path, about: dict[str, Any]) -> None:
    log.info(f"To predict without feedline: python {shlex.quote(str(script))} INPUT OUTPUT.csv")
    log.info(f"INPUT is {script_input(about)}.")
    if "table" in about:
        names = [column["name"] for column in about["table"]["columns"]]
        log.info(f"Columns that it reads: {listing(names)}")
    log.info(f"It needs: {install_command(about)}")
    if "windows" in about and not about["windows"]["times"]:
        log.warning(
            "The script knows of no column with the time, so it takes the rows as they come. "
            "Sort them first, as predict may do by itself."
        )


def _for_script(runs: list[TrainedRun]) -> dict[str, Any]:
    try:
        return instructions(*runs)
    except NoScript as reason:
        return {"no_script": str(reason)}
