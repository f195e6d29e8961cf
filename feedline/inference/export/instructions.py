"""What the JSON file tells `model_predict.py`, or else why no script can equal `predict`."""

import re
from typing import Any

import numpy as np
import torch

from feedline.data.fields.registry import codec_for
from feedline.data.formats.tables.columns.saved import is_of_a_table
from feedline.data.sampling.choice import view_for
from feedline.data.targets.numbers import digits_to_write
from feedline.inference.export.columns import NoScript, about_table, about_windows
from feedline.inference.export.graph import Standalone
from feedline.inference.export.script.rules import RULES, RULES_WITH_MANY_ROWS
from feedline.inference.trained_run import TrainedRun
from feedline.tasks.base import Task
from feedline.tasks.review.pictures import PALETTE

#: A task that overrides one of these no longer predicts by the `export_rule` that it inherits.
_RULED_METHODS = ("predictions", "table_rows", "prediction_files", "exported", "decided")
#: The rule for a task without one.
_AS_IT_IS = "numbers"


def instructions(*runs: TrainedRun) -> dict[str, Any]:
    """The further keys of the JSON file. It raises `NoScript` where there can be none."""
    module, run = Standalone(*runs).eval(), runs[0]
    _check_no_code_is_needed(run, module)
    reading = _reading(run, module)
    script = {
        "reader": reading.pop("reader"),
        "rule": _rule(module.task) or _plain_rule(run),
        "writer": "png" if run.spec.mask_values else "csv",
        "keys": view_for(run.config.dataset).key_columns,
        "columns": module.task.prediction_columns(),
        "digits": max(digits_to_write(member.saved.target_scale) for member in runs),
    }
    if script["rule"] in RULES_WITH_MANY_ROWS:
        script["has_many_rows"] = True
    if "table" in reading:
        script["encoders"] = [exported.script_encoder for exported in module.inputs]
        script["values_at_once"] = [
            exported.values_at_once(run.spec.outputs) for exported in module.inputs
        ]
    if mask_values := run.spec.mask_values:
        script["palette"] = None if mask_values == (0, 255) else PALETTE.tobytes().hex()
    return {"script": script, **reading}


def _check_no_code_is_needed(run: TrainedRun, module: Standalone) -> None:
    if run.config.dataset.transform is not None:
        raise NoScript("dataset.transform is your own code")
    if run.config.loader.collate_fn is not None:
        raise NoScript("the batches are made by loader.collate_fn")
    inferred = run.saved.inferred
    if is_of_a_table(inferred) and inferred.get("clue", {}).get("task") == "wsc":
        raise NoScript("feedline makes the texts of CLUE's wsc out of each record's spans")
    for exported in module.inputs:
        kind = exported.spec.kind
        if not re.match(r"feedline\.data\.fields\.", codec_for(kind).__module__):
            raise NoScript(f"{exported.spec.name} is read by your own fields/{kind}.py")
        if why := exported.beyond_a_script():
            raise NoScript(why)


def _reading(run: TrainedRun, module: Standalone) -> dict[str, Any]:
    """The script's `reader`, and the keys that it needs."""
    inputs, dataset = module.inputs, run.config.dataset
    if not all(exported.script_encoder for exported in inputs):
        if len(inputs) == 1:
            return {"reader": "arrays"}
        raise NoScript("the model takes an array beside other inputs, and one file holds only one")
    table = about_table(run, inputs)
    if table is None:
        return {"reader": "pictures"}
    if dataset.window:
        table, windows = about_windows(run, table)
        reader = "forecasts" if dataset.steps else "windows"
        return {"reader": reader, "table": table, "windows": windows}
    if any(exported.decodes_files for exported in inputs):
        return {"reader": "rows with pictures", "table": table}
    is_one_text = inputs[0].takes_text and len(run.saved.fields) == 1
    return {"reader": "texts" if is_one_text else "rows", "table": table}


def _rule(task: Task) -> str | None:
    for task_class in type(task).__mro__:
        if "export_rule" in vars(task_class):
            return task.export_rule if task.export_rule in RULES else None
        if any(name in vars(task_class) for name in _RULED_METHODS):
            break
    return None


@torch.no_grad()
def _plain_rule(run: TrainedRun) -> str:
    """For a task of the user's, whose predictions may be just what the export gives."""
    module = Standalone(run).eval()
    (member,), example, task = module.members, module.example(5), module.task
    try:
        predicted = np.array(task.predictions(member(*example), None), float)
        exported = module(*example).reshape(predicted.shape).numpy()
        are_equal = np.allclose(predicted, exported, atol=1e-6)
    except Exception:  # The user's code may fail in any way without the images' sizes.
        are_equal = False
    if not are_equal or type(task).prediction_files is not Task.prediction_files:
        raise NoScript(f"your own tasks/{run.spec.task}.py makes predictions of the outputs")
    return _AS_IT_IS
