"""Brace patterns in paths, for every format."""

from pathlib import Path

import pytest
from braceexpand import braceexpand
from helpers import refusal, result_of, write_file, write_table
from hypothesis import given
from hypothesis import strategies as st

import feedline
from feedline.config.overrides import parse, quote_overrides
from feedline.files import system
from feedline.files.listing import existing_path, list_files
from feedline.files.names.braces import _count


def listed(pattern):
    return [path.as_posix() for path in list_files(existing_path(pattern, "dataset.path"))]


def test_a_pattern_needs_no_listing(monkeypatch):
    for name in ("a-08", "a-09", "a-10", "a-11", "b-08"):
        write_file(f"d/{name}.csv", "")
    assert listed("d/{a,b}-08*") == ["d/a-08.csv", "d/b-08.csv"]
    monkeypatch.delattr(system, "scan_folder")
    monkeypatch.delattr(system, "expand_glob")
    assert listed("d/{b-08,a-{08..10},b-08}.csv") == [
        *("d/a-08.csv", "d/a-09.csv", "d/a-10.csv", "d/b-08.csv")
    ]


def test_a_name_with_braces_is_itself():
    for name in (
        "{a,b}.csv",
        "a.csv",
        "b.csv",
        "{x,y}/1.csv",
        "{x,y}/2.csv",
        "{id}-1.csv",
        "{.csv",
    ):
        write_file(name, "")
    assert listed("{a,b}.csv") == listed("{a,b}.*") == ["{a,b}.csv"]
    assert listed("{x,y}/*.csv") == listed("{x,y}/{1..2}.csv") == ["{x,y}/1.csv", "{x,y}/2.csv"]
    assert listed("{id}-{1..1}.csv") == ["{id}-1.csv"]
    assert listed("{.c*") == ["{.csv"]


def test_a_missing_file_is_named():
    write_table(Path("t0.csv"))
    write_table(Path("t2.csv"))
    refusal(["dataset.path=t{0..2}.csv"], "t1.csv does not exist, but t{0..2}.csv names it")


@pytest.mark.parametrize("pattern", ["{0..99999999999}", "{0..999}" * 3, "{a,b}" * 30])
def test_a_huge_range_is_refused(pattern):
    refusal([f"dataset.path={pattern}.tar"], "names more than 1,000,000 files")


@given(st.lists(st.sampled_from(["{", "}", ",", "a", "{1..3}", "{9..1..4}", "{a..c}"]), max_size=9))
def test_the_count_is_never_too_low(pieces):
    if (count := _count("".join(pieces))) is not None:
        assert count >= len(list(braceexpand("".join(pieces))))


def test_commas_in_braces_do_not_separate_the_jobs_of_a_sweep():
    (quoted,) = quote_overrides(["dataset.path={a,{b,c}}.tar,d-{0..3}.tar"], sweep=True)
    assert list(parse(quoted).sweep_string_iterator()) == ["'{a,{b,c}}.tar'", "'d-{0..3}.tar'"]


def test_a_pattern_survives_a_sweep_and_a_resume(cli):
    write_table(Path("a.csv"), 20)
    write_table(Path("b.csv"), 30)
    sweep = ["train", "-m", "model=mlp", "trainer.max_epochs=1", "split.val=0", "hydra.sweep.dir=s"]
    status, output = cli(*sweep, "dataset.path={a,b}.csv,a.csv")
    assert status == 0, output
    runs = sorted(file.parent for file in Path("s").glob("*/result.json"))
    assert [result_of(run)["samples"]["train"] for run in runs] == [50, 20]
    assert feedline.train([f"resume={runs[0]}", "trainer.max_epochs=2"]).samples["train"] == 50
