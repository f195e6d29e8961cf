"""What docs/architecture.md says about the code. `make lint` holds the layers."""

import ast
import re
import sys
import threading
from pathlib import Path

import pytest
from helpers import ROOT

import feedline
from feedline.plugins.classes import FIELD_CODECS, TASKS

PACKAGE = ROOT / "feedline"
PAGE = (ROOT / "docs" / "architecture.md").read_text("utf-8")
SOURCES = sorted([*PACKAGE.rglob("*.py"), *ROOT.glob("datasets/*.py"), *ROOT.glob("models/*.py")])
#: The names that code may be tempted to test for, each with the places that define it.
OWNERS = {
    **{name: [f"feedline/tasks/{name}.py", f"feedline/tasks/{name}/"] for name in TASKS.names()},
    **{name: [f"feedline/data/fields/{name}"] for name in FIELD_CODECS.names()},
    "numbers": ["feedline/data/fields/table/", "feedline/data/targets/stored.py"],
    "categories": ["feedline/data/fields/table/", "feedline/data/targets/stored.py"],
    "labels": ["feedline/data/targets/label_sets.py"],
    "mask": ["feedline/data/targets/masks.py"],
}


def compared_names(code):
    """The tasks and kinds that the code compares something with."""
    operands = []
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.MatchValue):
            operands.append(node.value)
        elif isinstance(node, ast.Compare):
            operands += node.comparators
            # `"labels" in row` looks up a key.
            if not isinstance(node.ops[0], ast.In | ast.NotIn):
                operands.append(node.left)
    values = [value for operand in operands for value in getattr(operand, "elts", [operand])]
    return {value.value for value in values if isinstance(value, ast.Constant)} & OWNERS.keys()


@pytest.mark.parametrize(
    "code",
    [
        "spec.task == 'keypoints'",
        "'image' != field.kind",
        "kind in ('mask', 'other')",
        "match kind:\n    case 'table': pass",
    ],
)
def test_a_comparison_is_noticed(code):
    assert compared_names(code)


def test_only_its_own_file_compares_a_tasks_name_or_a_fields_kind():
    assert {"segmentation", "image", "table", "array"} <= OWNERS.keys()
    strays = [
        (file.name, name)
        for file in SOURCES
        for name in compared_names(file.read_text("utf-8"))
        if not file.relative_to(ROOT).as_posix().startswith(tuple(OWNERS[name]))
    ]
    assert strays == []


def test_no_folder_has_more_than_twelve_entries():
    for folder in PACKAGE.glob("*/**/"):
        assert folder.name == "__pycache__" or len(list(folder.glob("[!_]*"))) <= 12, folder


def test_the_page_follows_a_batch_through_the_files_that_it_enters(folder):
    entered = set()

    def record(frame, event, argument):
        if event == "call":
            entered.add(Path(frame.f_code.co_filename))

    threading.setprofile(record)
    try:
        with feedline.load([*folder, "loader.num_workers=0"]) as data:
            list(data.train)
            entered.clear()
            sys.setprofile(record)
            next(data.train.batches(1))
            sys.setprofile(None)
            files = {file for file in entered if file.is_relative_to(PACKAGE)}
    finally:
        threading.setprofile(None)
        sys.setprofile(None)
    steps = PAGE.partition("### To the batch\n\n")[2].partition("\n\n")[0]
    assert files == {PACKAGE / name for name in re.findall(r"`([\w/]+\.py)`", steps)}


def test_every_file_and_folder_on_the_page_exists():
    names = re.findall(r"`([a-z_]+/(?:[a-z_/]*/)?(?:[a-z_]+\.py)?)`", PAGE)
    assert len(names) > 30
    places = (ROOT, PACKAGE, PACKAGE / "data")
    assert [name for name in names if not any((place / name).exists() for place in places)] == []
