"""Overrides, run folders and disks that are not as they should be."""

import errno
import gzip
import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from helpers import (
    ROOT,
    needs_posix,
    refusal,
    result_of,
    text_table,
    with_slashes,
    write_file,
    write_folder,
)
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf

import feedline
from feedline.config.compose import compose
from feedline.config.overrides import parse, quote_overrides, value_of
from feedline.errors import suggestion
from feedline.runs.format.checkpoint_file import _checksum
from feedline.runs.format.job import read_job
from feedline.runtime.activity import Activity
from feedline.runtime.terminal import show

STORED_RUN = ROOT / "tests/fixtures/version1/run"
HOME = "${oc.env:HOME}"
ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{level}: &a{level} [*a{level - 1}, *a{level - 1}]\n" for level in range(1, 60)
)
MERGE_BOMB = "a0: &a0 {x: 1}\n" + "".join(
    f"a{level}: &a{level} {{<<: [*a{level - 1}, *a{level - 1}]}}\n" for level in range(1, 60)
)
DEEP_BY_ALIASES = "a0: &a0 []\n" + "".join(
    f"a{level}: &a{level} {'[' * 90}*a{level - 1}{']' * 90}\n" for level in range(1, 30)
)


@pytest.mark.parametrize(
    "override",
    [
        "model.hidden=" + "[" * 5000 + "]" * 5000,
        "+model.x=" + "{a:" * 5000 + "1" + "}" * 5000,
        "+model.x=" + "[']'," * 5000,
        "+model.x='" + "${" * 5000 + "'",
        "seed=" + "int(" * 5000 + "1" + ")" * 5000,
        "+model" + ".a" * 5000 + "=1",
        "~model.x=" + "[" * 5000,
        "dataset.drop=" + "x" * 2**21,
    ],
    ids=lambda override: override[:16],
)
def test_an_override_past_the_limits_gets_a_short_refusal(cli, override):
    for command in (["train"], ["train", "-m"], ["predict", f"run={STORED_RUN}", "input=."]):
        status, output = cli(*command, override)
        assert (status, "more than" in output, len(output) < 200) == (1, True, True)


def test_any_text_may_be_asked_about_as_a_path():
    for value in ("~nobody${\0", "x" * 300 + "${x}", "~nobody/a,b"):
        assert quote_overrides([f"dataset.path={value}"], sweep=True)


def test_an_override_at_the_limit_composes():
    override = "+model.x=" + "{a:" * 32 + "1" + "}" * 32
    assert "x" in compose(quote_overrides([override])).config.model.options


@needs_posix
def test_damaged_runs_do_not_hide_the_others(cli):
    result = result_of(STORED_RUN)
    damage = [
        ("result.json", "[" * 100_000),
        ("result.json", "[]"),
        ("result.json", "{}"),
        ("result.json", json.dumps(result | {"metrics": [1]})),
        ("result.json", json.dumps(result | {"metrics": {"val_accuracy": "high"}})),
        ("result.json", json.dumps(result | {"validation_set": {}})),
        ("result.json", json.dumps(result | {"format_version": "1"})),
        (".hydra/config.yaml", "[" * 100_000),
        (".hydra/config.yaml", ALIAS_BOMB),
        (".hydra/config.yaml", MERGE_BOMB),
        (".hydra/config.yaml", DEEP_BY_ALIASES),
        (".hydra/config.yaml", "a: &a [*a]"),
        (".hydra/config.yaml", "a: !!bool 3"),
        (".hydra/config.yaml", "a: !!python/object/apply:os.mkdir [marker]"),
        (".hydra/config.yaml", "#" * 5_000_000),
        (".hydra/hydra.yaml", "hydra: {runtime: {choices: 3}}"),
        (".hydra/overrides.yaml", "[3, {}]"),
        (".hydra/overrides.yaml", '["a=\'"]'),
    ]
    for name in ("good", "pipe", *map(str, range(len(damage)))):
        shutil.copytree(STORED_RUN, f"outputs/{name}", ignore=shutil.ignore_patterns("*.pt"))
    for number, (file, content) in enumerate(damage):
        write_file(f"outputs/{number}/{file}", content)
    Path("outputs/pipe/result.json").unlink()
    os.mkfifo("outputs/pipe/result.json")
    status, output = cli("runs", "--json")
    records = json.JSONDecoder().raw_decode(output)[0]
    assert (status, len(records)) == (0, len(damage) + 2)
    assert [record["run"] for record in records if record["status"] != "failed"] == ["good"]
    assert "outputs/0/result.json is nested more than 100" in output
    assert not Path("marker").exists()
    refusal(["resume=outputs/8"], "config.yaml", "more than 200,000 values")


def test_an_alias_that_a_user_wrote_is_read():
    shutil.copytree(STORED_RUN, "run")
    write_file("run/.hydra/overrides.yaml", "[&a seed=1, *a]")
    assert read_job(Path("run")).overrides == ["seed=1", "seed=1"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs paths of 2,400 characters")
def test_runs_are_listed_beside_deep_folders_and_loops_of_links(cli, tmp_path):
    shutil.copytree(STORED_RUN, "outputs/a/run")
    Path("outputs/a/up").symlink_to(tmp_path / "outputs")
    Path("outputs/itself").symlink_to("itself")
    folders = [f"outputs{'/d' * depth}" for depth in range(1, 1201)]
    for folder in folders:
        Path(folder).mkdir()
    try:
        status, output = cli("runs")
    finally:
        for folder in reversed(folders):  # pytest's own clean-up would run out of stack.
            Path(folder).rmdir()
    assert (status, output.count("a/run"), "more than 100 levels" in output) == (0, 1, True)
    assert "outputs/itself" in cli("runs", "outputs/itself")[1]


@pytest.mark.parametrize("kind", ["repeats", "deep", "keys"])
def test_a_malformed_checkpoint_is_refused(kind):
    content = []
    for _ in range(60 if kind == "repeats" else 150):
        content = [content, content] if kind == "repeats" else [content]
    content = {"format_version": 1} | ({} if kind == "keys" else {"model": content})
    if kind == "keys":
        content["checksum"] = _checksum(content)
    torch.save(content, "forged.pt")
    refusal("forged.pt", "is damaged", call=feedline.load_run)


@pytest.mark.parametrize(
    "name",
    [
        "${x}",
        pytest.param(HOME, marks=needs_posix),
        "a ${seed}, b",
        pytest.param("\\${x}", marks=needs_posix),
    ],
)
def test_a_path_or_a_column_that_looks_like_an_interpolation_is_text(name):
    text = f'"{name}",x,other\nu,1.5,1\nv,2.5,2\nu,3.5,3\n'
    overrides = text_table(text, f"dataset.target={name}", name=f"{name}.csv")
    assert feedline.load(overrides).classes == ["u", "v"]


def test_such_a_column_is_found_in_any_container():
    frame = pd.DataFrame({HOME: ["u", "v"] * 5, "${x}": 0.5, "x": range(10), "y": ["a", "b"] * 5})
    frame.to_parquet("t.parquet")
    Path("t.csv.gz").write_bytes(gzip.compress(frame.to_csv(index=False).encode()))
    names = [f"dataset.target={HOME}", "dataset.drop=[${x},y]"]
    for data in (
        feedline.load(["dataset=parquet", "dataset.path=t.parquet", *names]),
        feedline.load(["dataset=csv", "dataset.path=*.gz", *names]),
        feedline.load(names, dataset=frame),
    ):
        assert (data.classes, data.config.dataset.drop) == (["u", "v"], ["${x}", "y"])


def test_real_interpolations_still_work(monkeypatch):
    monkeypatch.setenv("NAME", "kind")
    write_file("kind.csv", "kind,x\nu,1.5\nv,2.5\n")
    overrides = ["dataset.target=${oc.env:NAME}", "dataset.path=${dataset.target}.csv"]
    overrides += ["dataset=csv", "seed=3", "split.seed=${seed}"]
    config = compose(quote_overrides(overrides)).config
    assert (config.dataset.path, config.split.seed) == ("kind.csv", 3)


@needs_posix
@given(st.lists(st.sampled_from(["${", "}", "x", "\\", "'", '"', ",", " ", "[", "$"]), max_size=6))
def test_any_existing_path_comes_through_as_it_is(pieces):
    name = f"a${{{''.join(pieces)}b"
    Path(name).touch()
    (quoted,) = quote_overrides([f"dataset.path={name}"])
    assert value_of(quoted) == name
    assert OmegaConf.create({"path": parse(quoted).value()}).path == name


@needs_posix
def test_such_names_last_through_a_sweep_a_resume_and_a_prediction(cli):
    for name in ("${x}.csv", f"{HOME}.csv"):
        write_file(name, f"{HOME},x\n" + "u,1.5\nv,2.5\n" * 5)
    target = f"dataset.target={HOME}"
    sweep = ["-m", "dataset=csv", f"dataset.path=${{x}}.csv,{HOME}.csv", target, "model=mlp"]
    status, output = cli("train", *sweep, "trainer.max_steps=1", "hydra.sweep.dir=sweep")
    assert (status, f"'{target}'" in output) == (0, True), output
    run = next(Path("sweep").glob("0_*"))
    assert result_of(run)["classes"] == ["u", "v"]
    run = run.rename("${run}")
    assert cli("train", f"resume={run}", f"dataset.path={HOME}.csv", target)[0] == 0
    assert cli("evaluate", f"run={run}", "input=${x}.csv", target)[0] == 0
    assert cli("predict", f"run={run}", "input=${x}.csv", "output=${y}")[0] == 0


def test_a_full_disk_is_reported_with_the_file(cli, monkeypatch, table):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    _, output = cli("train", *table, "hydra.run.dir=run")
    assert "run/.hydra/overrides.yaml: No space" in with_slashes(output)
    predict = ["predict", f"run={STORED_RUN}", f"input={STORED_RUN.parent}/table.csv"]
    assert "Error: predictions.csv: No space" in cli(*predict)[1]
    assert not list(Path().rglob("*.partial"))


def test_a_terminal_that_is_not_utf8_gets_escapes():
    terminal = io.TextIOWrapper(io.BytesIO(), "cp1252", newline="")
    show("café 数", terminal)
    assert terminal.buffer.getvalue() == b"caf\xe9 \\u6570\n"


def test_a_long_place_may_be_cut_inside_a_character():
    activity = Activity()
    activity.write("数" * 400 + ".png")
    assert activity.read().encode().endswith("数.png".encode())


def test_a_worker_that_dies_between_files_names_the_data():
    write_folder(Path("photos"))
    overrides = ["dataset.path=photos", "loader.num_workers=1"]
    with feedline.load([*overrides, "augment.transform=copy:copy"]) as data:
        list(data.train)
        for child in torch.multiprocessing.active_children():
            child.kill()
        with pytest.raises(feedline.FeedlineError, match=r"worker died .* reading \S*photos"):
            list(data.train)


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ("dataset.sample_weight", None),
        ("dataset.label", None),
        ("trainer.seed", None),
        ("dataset.valpath", "dataset.val_path"),
        ("datset.limit", "dataset.limit"),
        ("optimizer.rl", "optimizer.lr"),
        ("trainer.epochs", "trainer.max_epochs"),
    ],
)
def test_only_a_close_name_is_suggested(word, expected):
    keys = ["dataset.val_path", "dataset.limit", "optimizer.lr", "trainer.max_epochs"]
    keys += ["trainer.loss", "trainer.threads"]
    assert suggestion(word, keys) == (f" Did you mean {expected}?" if expected else "")


def test_each_command_lists_its_keys_without_torch():
    expected = {
        "predict": ["output=", "dataset.on_error", "loader.batch_size", "dataset.delimiter"],
        "evaluate": ["input=", "dataset.target", "--json", "trust="],
        "export": ["run=", "output=", "trust="],
        "check": ["output=", "split.val", "dataset.delimiter"],
        "mapfile": ["input=", "output="],
        "train": ["trust=", "dataset.path alone is enough"],
    }
    code = "import sys, feedline.cli as cli\nfor name in sys.argv[1:]:\n"
    code += "    cli.main([name, '--help', 'dataset=csv']); print('torch' in sys.modules, end='@')"
    output = subprocess.check_output([sys.executable, "-c", code, *expected], text=True)
    pages = dict(zip(expected, output.split("@"), strict=False))
    for command, page in pages.items():
        assert [text for text in [*expected[command], "\nFalse"] if text not in page] == []
    assert "split.val" not in pages["predict"]
