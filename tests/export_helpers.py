"""Runs an export's script: in an environment of its own, or here without the slow step to ONNX."""

import json
import re
import runpy
import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib.metadata import distribution
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import rows_of

import feedline
from feedline.cli import main
from feedline.inference.export import Standalone

QUICK = ["trainer.max_steps=4", "trainer.device=cpu", "loader.cache=off"]


def train(*overrides, folder="run"):
    feedline.train([*QUICK, *overrides, f"hydra.run.dir={folder}"])
    return feedline.load_run(folder)


def bare_python(folder, packages):
    """The interpreter of a new environment, which has links to these packages and nothing else."""
    venv.create(folder, symlinks=True)
    paths = sysconfig.get_paths("venv", {"base": str(folder), "platbase": str(folder)})
    for package in map(distribution, packages):
        for name in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            Path(paths["purelib"], name).symlink_to(package.locate_file(name))
    return Path(paths["scripts"], "python")


def run_in(python, *arguments, **options):
    """-I keeps PYTHONPATH and the user's own packages out."""
    command = [python, "-I", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def deployed(output, source):
    """Runs the script where only what it names is installed, from another folder."""
    assert main(["export", "run=run", f"output=new/{output}.onnx"]) == 0
    shutil.move("new", "server")
    script = Path(f"server/{output}_predict.py").resolve()
    packages = re.search(r"pip install (.*)", script.read_text("utf-8"))[1].split()
    python = bare_python(Path("env").resolve(), packages)
    for absent in ("torch", "feedline", "pandas"):
        assert "No module named" in run_in(python, "-c", f"import {absent}").stderr
    source = Path(source).resolve()
    finished = run_in(python, script, source, "out.csv", cwd="env")
    assert finished.returncode == 0, finished.stderr
    assert_equals_predict(source, "env/out.csv")
    return packages, script.read_text("utf-8")


class Script:
    """What `export` writes for the run, with PyTorch in the place of ONNX Runtime."""

    def __init__(self, monkeypatch, run="run"):
        def export(*runs, as_onnx):
            self.module = Standalone(*runs).eval()
            return b"", 0.0

        def session(*_, **__):
            return SimpleNamespace(run=self._outputs)

        monkeypatch.setattr("feedline.commands.export.export", export)
        monkeypatch.setattr("onnxruntime.InferenceSession", session)
        assert main(["export", f"run={run}"]) == 0
        self.about, self._monkeypatch = (
            json.loads(Path("model.onnx.json").read_bytes()),
            monkeypatch,
        )

    @torch.no_grad()
    def _outputs(self, _, arrays):
        assert list(arrays) == self.module.input_names
        for array, wanted in zip(arrays.values(), self.about["inputs"], strict=True):
            shape = ["batch", "length"] if "padding" in wanted else ["batch", *array.shape[1:]]
            assert (array.dtype, shape) == (wanted["dtype"], wanted["shape"])
        return [self.module(*map(torch.from_numpy, arrays.values())).numpy()]

    def predict(self, source):
        return runpy.run_path("model_predict.py")["predict"](source)

    def __call__(self, source, output="script.csv"):
        """The error, or None."""
        self._monkeypatch.setattr(sys, "argv", ["model_predict.py", source, output])
        self._monkeypatch.setattr("warnings.showwarning", None)  # It is put back afterwards.
        try:
            runpy.run_path("model_predict.py", run_name="__main__")
        except SystemExit as stop:
            return stop.code
        return None

    def assert_equals_predict(self, source):
        assert self(source) is None
        assert_equals_predict(source, "script.csv")


def assert_equals_predict(source, output, run="run"):
    assert main(["predict", f"run={run}", f"input={source}", "trainer.device=cpu"]) == 0
    rows, expected = rows_of(output), rows_of("predictions.csv")
    predicted = [name for name in expected[0] if not name.startswith("target")]
    assert list(rows[0]) == predicted and len(rows) == len(expected)
    for name in rows[0]:
        cells, wanted = ([row[name] for row in table] for table in (rows, expected))
        if cells != wanted:
            assert name.startswith(("prediction", "probability")), (cells, wanted)
            values, wanted = np.array(cells, float), np.array(wanted, float)
            assert values == pytest.approx(wanted, rel=0, abs=1e-4 * max(1, wanted.std())), name
