"""Puts `model_predict.py` together from the files in `script/`. No text of the user's enters it."""

import ast
import hashlib
import re
import sys
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from feedline.data.fields.text import hashing

_SCRIPT_PARTS = (
    *("batches", "rows/json_lines", "rows/stray_quotes", "rows/reading", "cells", "times"),
    *("images", "text/files", "text/indices", "tables", "windows", "arrays"),
    *("rules", "writing", "main"),
)
#: Each comes after those that it imports. The n-grams are hashed by the very code of training.
PARTS = (
    Path(hashing.__file__),
    *(Path(__file__).with_name("script") / f"{part}.py" for part in _SCRIPT_PARTS),
)
_PACKAGES = {
    "onnxruntime": "onnxruntime",
    "numpy": "numpy",
    "PIL": "pillow",
    "cv2": "opencv-python-headless",
    "tokenizers": "tokenizers",
}
_TABLE = "a CSV file or JSON lines", "a path, a row as a dict, or a list of such rows"
#: For each reader, what it takes on the command line and from Python.
_INPUTS = {
    "rows": _TABLE,
    "rows with pictures": ("a CSV file or JSON lines, with the paths of images", _TABLE[1]),
    "texts": (
        "a CSV file, JSON lines, a .txt file with a text on each line, or a folder of .txt files",
        "a path, a list of texts, or a list of rows as dicts",
    ),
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
It needs Python 3.11 or later{also}.
"""'''
_SIGNATURE = "# Written by feedline export, which replaces it unless it has been edited: {}\n"


@dataclass(frozen=True)
class _Statement:
    """One at the top level of a part, with the comments above it."""

    part: Path
    #: What it defines. Every script has those that define nothing.
    names: tuple[str, ...]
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
        "ENCODERS": set(script.get("encoders", ())),
    }
    sources = {part: part.read_text("utf-8") for part in PARTS}
    statements = _needed(
        [one for part, text in sources.items() for one in _statements(part, text, kept_entries)]
    )
    used = {name for statement in statements for name in statement.uses}
    imports = _imports(sources.values(), used)
    packages = [package for module, package in _PACKAGES.items() if module in imports]
    files, objects = _INPUTS[script["reader"]]
    also = "".join(f", and NAME.onnx{ending}" for ending in about.get("files", ()))
    pieces = [
        _DOCSTRING.format(packages=" ".join(packages), files=files, objects=objects, also=also),
        _import_lines(imports),
    ]
    for part, source in sources.items():
        if texts := [statement.text for statement in statements if statement.part == part]:
            title = str(ast.get_docstring(ast.parse(source))).partition("\n")[0]
            pieces.append(f"\n# ---- {title}\n\n{_joined(texts)}")
    body = "\n\n".join(pieces) + "\n"
    return _signature_of(body) + body


def script_input(about: dict[str, Any]) -> str:
    """What the script takes as INPUT, in words."""
    return _INPUTS[about["script"]["reader"]][0]


def install_command(about: dict[str, Any]) -> str:
    """The command that installs what the script imports, as its docstring has it."""
    return next(line.strip() for line in script_text(about).split("\n") if "pip install" in line)


def is_own_script(path: Path) -> bool:
    """Whether export wrote it, and nobody has edited it since."""
    signature, _, body = path.read_text("utf-8", "replace").partition("\n")
    return f"{signature}\n" == _signature_of(body)


def _signature_of(body: str) -> str:
    return _SIGNATURE.format(hashlib.sha256(body.encode()).hexdigest()[:16])


def _statements(part: Path, source: str, kept_entries: dict[str, set[str]]) -> Iterator[_Statement]:
    lines, start = source.split("\n"), 0
    for node in ast.parse(source).body:
        numbers, start = set(range(start, node.end_lineno or 0)), node.end_lineno or 0
        if isinstance(node, ast.Import | ast.ImportFrom | ast.Expr):
            continue
        names = _defined_by(node)
        for name in kept_entries.keys() & names:
            assert isinstance(node, ast.AnnAssign) and isinstance(node.value, ast.Dict)
            # Each entry has a line of its own.
            for key in filter(None, node.value.keys):
                if ast.literal_eval(key) not in kept_entries[name]:
                    numbers.remove(key.lineno - 1)
        text = "\n".join(lines[number] for number in sorted(numbers))
        yield _Statement(part, names, text.strip("\n"))


def _defined_by(node: ast.stmt) -> tuple[str, ...]:
    if isinstance(node, ast.Assign | ast.AnnAssign):
        target = node.targets[0] if isinstance(node, ast.Assign) else node.target
        return tuple(name.id for name in ast.walk(target) if isinstance(name, ast.Name))
    return (node.name,) if isinstance(node, ast.FunctionDef | ast.ClassDef) else ()


def _needed(statements: list[_Statement]) -> list[_Statement]:
    """Those that the command line or `predict` can reach, in their order."""
    by_name = {name: statement for statement in statements for name in statement.names}
    needed: set[_Statement] = set()
    waiting = [by_name["predict"], *(statement for statement in statements if not statement.names)]
    while waiting:
        statement = waiting.pop()
        if statement not in needed:
            needed.add(statement)
            waiting += [by_name[name] for name in statement.uses & by_name.keys()]
    return [statement for statement in statements if statement in needed]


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
