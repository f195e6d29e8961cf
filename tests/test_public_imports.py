"""Bundled formats and models use only what a user's can, and the manual lists all of that."""

import ast
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, write_examples

import feedline
from feedline import nn
from feedline.data import formats

FORMATS = "feedline.data.formats"
PLUGINS = sorted([*ROOT.glob("datasets/*.py"), *ROOT.glob("models/*.py")])
MANUAL = (ROOT / "docs" / "readers.md").read_text("utf-8")
PUBLIC = {
    *(f"feedline.{name}" for name in feedline.__all__),
    *(f"{FORMATS}.{name}" for name in formats.__all__),
    *(f"feedline.nn.{name}" for name in nn.__all__),
}


def feedline_imports(code: str) -> list[str]:
    """The full name of everything that the code imports from feedline, or relatively."""
    names = []
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = "." * node.level + (node.module or "")
            names += [f"{module}.{alias.name}" for alias in node.names]
    return [name for name in names if name.partition(".")[0] in ("feedline", "")]


def private_imports(code: str) -> list[str]:
    return [name for name in feedline_imports(code) if name not in PUBLIC]


@pytest.mark.parametrize("file", PLUGINS, ids=lambda file: f"{file.parent.name}/{file.stem}")
def test_a_bundled_plugin_imports_only_public_names(file):
    assert private_imports(file.read_text("utf-8")) == []


@pytest.mark.parametrize(
    "code",
    [
        "from feedline.data.source import Chunk",
        "from feedline.data.formats import tables",
        "from feedline.errors import FieldsInDoubt",
        "from feedline import runtime",
        "import feedline.files.system",
        "from . import csv",
        "def sources():\n    from feedline.files.listing import walk",
    ],
)
def test_a_private_import_is_noticed(code):
    assert private_imports(code)


def test_the_manual_lists_exactly_the_public_readers():
    first_cells = re.findall(r"^\| (`.*?) \|", MANUAL, re.MULTILINE)
    listed = [name for cell in first_cells for name in re.findall(r"`(\w+)\(", cell)]
    assert sorted(listed) == sorted(formats.__all__)


def test_every_public_name_loads_and_is_no_submodule():
    submodules = {module.name for module in pkgutil.iter_modules(formats.__path__)}
    assert not submodules & set(formats.__all__)
    assert all(callable(getattr(formats, name)) for name in formats.__all__)


def test_the_example_in_the_manual_works():
    write_examples("readers.md")
    Path("logs").mkdir()
    for part, count in (("train", 30), ("val", 6)):
        rows = [f"{20.5 + row % 7}|{'on' if row % 2 else 'off'}" for row in range(count)]
        Path(f"logs/{part}.log").write_text("\n".join(["heat|state", "-999|on", *rows]))
    (overrides,) = re.findall(r"^python train.py (.*)", MANUAL, re.MULTILINE)
    with feedline.load(overrides.split()) as data:
        assert (data.samples["train"], data.samples["val"]) == (31, 7)
        assert list(data.classes) == ["off", "on"]
        inputs, _ = next(iter(data.val))
    # The missing value became the mean, which is 0 once the column is standardised.
    assert inputs[0, 0].item() == pytest.approx(0, abs=1e-6)
    assert inputs[1, 0].item() < -1


def test_a_format_for_images_loads_no_library_for_other_data():
    code = (
        "import sys; from feedline.plugins.search import import_plugin;"
        "import_plugin('datasets', 'imagefolder', 'sources');"
        "print(sorted({'pandas', 'google.protobuf', 'pyarrow.parquet'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT).strip() == b"[]"
