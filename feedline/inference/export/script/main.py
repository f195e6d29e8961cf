"""Predicting."""

import argparse
import json
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import onnxruntime

from feedline.inference.export.script.arrays import array_reader
from feedline.inference.export.script.batches import About, Batch, InputError
from feedline.inference.export.script.images import image_reader
from feedline.inference.export.script.rules import RULES
from feedline.inference.export.script.tables import picture_table_reader, table_reader, text_reader
from feedline.inference.export.script.windows import forecast_reader, window_reader
from feedline.inference.export.script.writing import WRITERS

#: NAME_predict.py belongs to NAME.onnx, which lies beside it.
MODEL = Path(__file__).resolve().with_name(Path(__file__).stem.removesuffix("_predict") + ".onnx")
#: Each makes a function from the caller's input to batches.
READERS: dict[str, Callable[[About], Callable[[Any], Iterator[Batch]]]] = {
    "rows": table_reader,
    "rows with pictures": picture_table_reader,
    "texts": text_reader,
    "windows": window_reader,
    "forecasts": forecast_reader,
    "pictures": image_reader,
    "arrays": array_reader,
}


class Model:
    def __init__(self, path: str | os.PathLike = MODEL) -> None:
        self.about = json.loads(Path(f"{path}.json").read_bytes()) | {"path": os.fspath(path)}
        script = self.about.get("script") or {}
        if script.get("reader") not in READERS or script.get("rule") not in RULES:
            raise InputError(f"This script was written for another model than {path}.")
        self.columns = [*script["keys"], *script["columns"]]
        self.batches, self.rule = READERS[script["reader"]](self.about), RULES[script["rule"]]
        self.session = onnxruntime.InferenceSession(
            Path(path).read_bytes(), providers=["CPUExecutionProvider"]
        )

    def rows(self, source: Any) -> Iterator[list[Any]]:
        """The cells of each prediction, in the order of `columns`."""
        names, is_empty = [wanted["name"] for wanted in self.about["inputs"]], True
        for batch in self.batches(source):
            (outputs,) = self.session.run(None, dict(zip(names, batch.arrays, strict=True)))
            for keys, cells in zip(batch.keys, self.rule(outputs, batch, self.about), strict=True):
                is_empty = False
                for row in cells if self.about["script"].get("has_many_rows") else [cells]:
                    yield [*keys, *row]
        if is_empty:
            raise InputError("The input has no samples.")


@cache
def loaded(path: Path) -> Model:
    return Model(path)


def predict(source: Any, model: str | os.PathLike = MODEL) -> list[dict[str, Any]]:
    """A dict for each prediction. The model is loaded at the first call, and then kept."""
    predictor = loaded(Path(model))
    return [dict(zip(predictor.columns, row, strict=True)) for row in predictor.rows(source)]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("input", type=Path)
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    source, output = arguments.input.expanduser(), arguments.output.expanduser()
    warnings.showwarning = lambda message, *_, **__: print(f"Warning: {message}", file=sys.stderr)
    try:
        model = Model()
        write = WRITERS[model.about["script"]["writer"]]
        print(f"Wrote {write(model.rows(source), output, source, model.about)}")
    except (InputError, OSError) as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
