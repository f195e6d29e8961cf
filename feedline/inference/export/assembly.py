"""Puts `model_predict.py` together from the files in `script/`. No text of the user's enters it."""

import ast
import hashlib
import re
import sys
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

#: Each comes after those that it imports.
_PARTS = (
    *("batches", "rows", "cells", "times", "images", "tables", "windows", "arrays"),
    *("rules", "writing", "main"),
)
_PACKAGES = {
    "onnxruntime": "onnxruntime",
    "numpy": "numpy",
    "PIL": "pillow",
    "cv2": "opencv-python-headless",
}
_TABLE = "a CSV file", "a path, a row as a dict, or a list of such rows"
#: For each reader, what it takes on the command line and from Python.
_INPUTS = {
    "rows": _TABLE,
    "rows with pictures": ("a CSV file with the paths of images", _TABLE[1]),
    "windows": ("a CSV file, with each series' rows in the order of time", _TABLE[1]),
    "forecasts": (
        "a CSV file, with each series' rows in the order of time, and no gaps",
        _TABLE[1],
    ),
    "pictures": (
        "a folder of images, or one image",
        "a path, an image's bytes, or a list of those",
    ),
    "arrays": ("a .npy file, or a CSV file with a line for each sample", "a path or an array"),
}
_DOCSTRING = '''"""Predicts with NAME.onnx and NAME.onnx.json, beside this NAME_predict.py.

    pip install {packages}
    python NAME_predict.py INPUT OUTPUT.csv

INPUT is {files}.
From Python, `predict(source)` gives a dict for each prediction.
Its source is {objects}.
It needs Python 3.11 or later.
"""'''
_SIGNATURE = "# Written by feedline export, which replaces it unless it has been edited: {}\n"


@dataclass(frozen=True)
class _Statement:
    """One at the top level of a part, with the comments above it."""

    part: str
    #: None for one that defines nothing, which every script has.
    name: str | None
    text: str

    @property
    def uses(self) -> set[str]:
        return {node.id for node in ast.walk(ast.parse(self.text)) if isinstance(node, ast.Name)}


def script_text(about: dict[str, Any]) -> str:
    """For the model that `about` describes."""
    script, columns = about["script"], about.get("table", {}).get("columns", ())
    kept_entries = {
        "READERS": {script["reader"]},
        "RULES": {script["rule"]},
        "WRITERS": {script["writer"]},
        "CELL_READERS": {column["kind"] for column in columns},
    }
    sources = {
        part: (Path(__file__).with_name("script") / f"{part}.py").read_text("utf-8")
        for part in _PARTS
    }
    statements = _needed(
        [one for part, text in sources.items() for one in _statements(part, text, kept_entries)]
    )
    used = {name for statement in statements for name in statement.uses}
    imports = _imports(sources.values(), used)
    packages = [package for module, package in _PACKAGES.items() if module in imports]
    files, objects = _INPUTS[script["reader"]]
    pieces = [
        _DOCSTRING.format(packages=" ".join(packages), files=files, objects=objects),
        _import_lines(imports),
    ]
    for part, source in sources.items():
        if texts := [statement.text for statement in statements if statement.part == part]:
            pieces.append(f"\n# ---- {ast.get_docstring(ast.parse(source))}\n\n{_joined(texts)}")
    body = "\n\n".join(pieces) + "\n"
    return _signature_of(body) + body


def is_own_script(path: Path) -> bool:
    """Whether export wrote it, and nobody has edited it since."""
    signature, _, body = path.read_text("utf-8", "replace").partition("\n")
    return f"{signature}\n" == _signature_of(body)


def _signature_of(body: str) -> str:
    return _SIGNATURE.format(hashlib.sha256(body.encode()).hexdigest()[:16])


def _statements(part: str, source: str, kept_entries: dict[str, set[str]]) -> Iterator[_Statement]:
    lines, start = source.split("\n"), 0
    for node in ast.parse(source).body:
        numbers, start = set(range(start, node.end_lineno or 0)), node.end_lineno or 0
        if isinstance(node, ast.Import | ast.ImportFrom | ast.Expr):
            continue
        name = _defined_by(node)
        if name in kept_entries:
            assert isinstance(node, ast.AnnAssign) and isinstance(node.value, ast.Dict)
            # Each entry has a line of its own.
            for key in filter(None, node.value.keys):
                if ast.literal_eval(key) not in kept_entries[name]:
                    numbers.remove(key.lineno - 1)
        text = "\n".join(lines[number] for number in sorted(numbers))
        yield _Statement(part, name, text.strip("\n"))


def _defined_by(node: ast.stmt) -> str | None:
    if isinstance(node, ast.Assign):
        return ast.unparse(node.targets[0])
    if isinstance(node, ast.AnnAssign):
        return ast.unparse(node.target)
    return getattr(node, "name", None)


def _needed(statements: list[_Statement]) -> list[_Statement]:
    """Those that the command line or `predict` can reach, in their order."""
    by_name = {statement.name: statement for statement in statements}
    needed: set[str | None] = set()
    waiting: list[str | None] = [None, "predict"]
    while waiting:
        name = waiting.pop()
        if name in by_name and name not in needed:
            needed.add(name)
            waiting += by_name[name].uses
    return [statement for statement in statements if statement.name in needed]


def _imports(sources: Collection[str], used: set[str]) -> dict[str, set[str]]:
    """For each module, the names to import from it. A whole statement imports the module itself."""
    imports: dict[str, set[str]] = {}
    for node in (node for source in sources for node in ast.parse(source).body):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        for alias in node.names:
            module = getattr(node, "module", alias.name)
            if (alias.asname or alias.name) in used and not module.startswith("feedline."):
                is_whole = isinstance(node, ast.Import)
                imports.setdefault(module, set()).add(ast.unparse(node) if is_whole else alias.name)
    return imports


def _import_lines(imports: dict[str, set[str]]) -> str:
    """The standard library comes first."""
    groups: dict[bool, list[str]] = {True: [], False: []}
    for module in sorted(imports, key=str.lower):
        whole = [name for name in imports[module] if name.startswith("import ")]
        names = sorted(imports[module] - set(whole))
        lines = [*whole, f"from {module} import {', '.join(names)}"] if names else whole
        groups[module.partition(".")[0] in sys.stdlib_module_names] += lines
    return "\n\n".join(
        "\n".join(sorted(lines, key=lambda line: line.startswith("from ")))
        for lines in groups.values()
    )


def _joined(texts: list[str]) -> str:
    """Functions and classes have two blank lines around them, and constants have none."""
    joined, was_block = "", False
    for text in texts:
        is_block = re.search(r"(?m)^(def|class|if) ", text) is not None
        joined += ("\n\n\n" if is_block or was_block else "\n") + text
        was_block = is_block
    return joined.lstrip("\n")
