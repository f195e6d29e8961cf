"""`feedline export`: the model for use without feedline."""

import os
import shlex
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from feedline.commands.arguments import output_path, parse_options, refuse_unknown
from feedline.errors import FeedlineError
from feedline.files.writing import replacing, write_json, write_text
from feedline.inference.export import description, export
from feedline.inference.export.assembly import is_own_script, script_text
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
        raise FeedlineError(
            f"{script} exists, and is not as export wrote it. Move it, or name another output=."
        )
    folder = Path(values["run"]).expanduser()
    runs = [TrainedRun(path, None, overrides, folds_folder=folder) for path in members_of(folder)]
    runs = runs or [TrainedRun(folder, overrides=overrides)]
    with ExitStack() as guards:
        for trained in runs:
            refuse_unknown(trained.changes_in(overrides))
            guards.enter_context(trained.guarded())
        content, difference = export(*runs, as_onnx=as_onnx)
        about = description(*runs) | (_for_script(runs) if as_onnx else {})
    beside = output.with_name(f"{output.name}.json")
    with replacing(output) as file:
        file.write(content)
        write_json(beside, about)
    model = f"the ensemble of {len(runs)} runs" if len(runs) > 1 else "the model"
    log.info(f"Wrote {output}, which matches {model} within {difference:.1e}, and {beside}")
    if "script" in about:
        write_text(script, script_text(about))
        log.info(f"To predict without feedline: python {shlex.quote(str(script))} INPUT OUTPUT.csv")
        if "windows" in about and not about["windows"]["times"]:
            log.warning(
                "The script knows of no column with the time, so it takes the rows as they come. "
                "Sort them first, as predict may do by itself."
            )
    elif as_onnx:
        script.unlink(missing_ok=True)  # It was written for the model that has been replaced.
        log.warning(
            f"There is no {script}, since {about['no_script']}. {beside} says what the model takes."
        )
    return 0


def _for_script(runs: list[TrainedRun]) -> dict[str, Any]:
    try:
        return instructions(*runs)
    except NoScript as reason:
        return {"no_script": str(reason)}
