"""`feedline export`: the model for use without feedline."""

from feedline.commands.arguments import output_path, parse_options, refuse_unknown
from feedline.errors import FeedlineError
from feedline.files.writing import replacing, write_json
from feedline.inference.export import description, export
from feedline.inference.trained_run import TrainedRun
from feedline.runtime.terminal import log


def run(arguments: list[str]) -> int:
    values, overrides = parse_options(arguments, ["run"], ["output"])
    refuse_unknown([argument for argument in overrides if "=" not in argument])
    output = output_path(values.get("output", "model.onnx"))
    if output.suffix not in (".onnx", ".pt2"):
        raise FeedlineError(f"output={output} must end in .onnx or, for torch.export, in .pt2")
    trained = TrainedRun(values["run"], overrides=overrides)
    refuse_unknown(trained.changes_in(overrides))
    with trained.guarded():
        content, difference = export(trained, as_onnx=output.suffix == ".onnx")
        about = description(trained)
    beside = output.with_name(f"{output.name}.json")
    with replacing(output) as file:
        file.write(content)
        write_json(beside, about)
    log.info(f"Wrote {output}, which matches the model within {difference:.1e}, and {beside}")
    return 0
