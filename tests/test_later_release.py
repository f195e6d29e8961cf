"""Stored work and users' plug-ins under a copy of feedline that is patched as a later release is.

The copy is a checkout, so the pinned runs and the user's files lie among its bundled ones.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import yaml
from fixtures.make_stored_runs import CASES, COMMON, SWEEPS
from helpers import ROOT, checkpoint, importing_from, result_of, rows_of, unpack_stored_runs
from test_stored_runs import assert_same_training

# Runs each named command in one process, and keeps its exit status and output.
DRIVER = """
import contextlib, io, json, pathlib, sys
from feedline.cli import main
outcomes = {}
for name, command in json.loads(sys.argv[1]).items():
    pathlib.Path("command.txt").write_text(name)
    output = io.StringIO()
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
        status = main(command)
    outcomes[name] = [status, output.getvalue()]
pathlib.Path("outcomes.json").write_text(json.dumps(outcomes))
"""
NEW_DEFAULT_METRIC = """

from feedline.plugins.classes import TASKS as _TASKS
from feedline.tasks.base import Task as _Task

_TASKS.load("classification", _Task).default_metrics = lambda self: ["f1", "accuracy", "auc"]
_TASKS.load("classification", _Task).proper_score = "f1"
"""
# The user's format and model note what they are given, under the name of the running command.
USERS_FILES = {
    "notes.py": """
import json, pathlib
def note(**values):
    file = pathlib.Path("seen", pathlib.Path("command.txt").read_text())
    file.parent.mkdir(exist_ok=True)
    file.write_text(json.dumps((json.loads(file.read_text()) if file.exists() else {}) | values))
""",
    "conf/dataset/reviews.yaml": "text: 1.5",
    "datasets/reviews.py": """
import sys
from feedline.plugins.datasets import csv
sys.path.insert(0, ".")
from notes import note
def sources(config, *, text: float | str):
    note(text=text, engines_text=config.text)
    return csv.sources(config)
""",
    "conf/dataset/plain.yaml": "{defaults: [csv], text: [colour]}",
    "net.py": """
from torch import nn
from notes import note
def net(in_features, num_classes, **keywords):
    note(**keywords)
    return nn.Linear(in_features, num_classes)
""",
}
TABLE = ["dataset.path=data/table.csv", "dataset.target=kind", *COMMON, "trainer.max_epochs=1"]
REVIEWS = ["dataset=reviews", *TABLE, "model=python", "model.factory=net:net"]
# Its command names neither a format nor a scheduler.
IMAGES = [*CASES["classes_from_images"][0], *COMMON, "resume=auto"]
BY_HISTORY = "interrupted/classes_from_arrays"
OLD_PLUGIN_RUN = "interrupted/classes_from_a_stream"
SWEEP = ["train", *SWEEPS["sweep"], "hydra.sweep.dir=interrupted/sweep"]
RESUME_AUTO = ["train", *IMAGES, "hydra.run.dir=interrupted/classes_from_images"]
COMMANDS = {
    "sweep": SWEEP,
    "sweep again": SWEEP,
    "search": ["train", *SWEEPS["search"], "hydra.sweep.dir=interrupted/search"],
    "resume=auto": RESUME_AUTO,
    "resume=auto again": RESUME_AUTO,
    "asked change": [*RESUME_AUTO, "scheduler=cosine"],
    # Its checkpoint holds the path where the archive was written.
    "no result.json": ["train", f"resume={BY_HISTORY}", "dataset.path=data/arrays.npz"],
    "new run": ["train", "dataset=csv", *TABLE, "dataset.captions=a b,c", "hydra.run.dir=new"],
    "new run resumed": ["train", "resume=new"],
    "not taken": ["train", "--cfg", "dataset=plain", "dataset.text=[a,b]"],
    "declared": ["train", *REVIEWS, "+model.stem=[1,2]", "hydra.run.dir=reviews"],
    "resumed": ["train", "resume=reviews", "trainer.max_epochs=2"],
    "predicted": ["predict", "run=reviews", "input=data/table.csv", "dataset.text=third"],
    "overridden": ["train", *REVIEWS, "dataset.text=other", "model.stem=wide"],
    "stored before": ["train", f"resume={OLD_PLUGIN_RUN}"],
}


def replace_in(file, old, new):
    text = file.read_text("utf-8")
    assert old in text, file
    file.write_text(text.replace(old, new, 1), "utf-8")


def append_to(file, text):
    file.write_text(file.read_text("utf-8") + text, "utf-8")


def add_shared_key(root, group, name, definition, default):
    """Unless this release has the key already."""
    config_file = root / "conf/config.yaml"
    if name in yaml.safe_load(config_file.read_text())[group]:
        return
    replace_in(config_file, f"\n{group}:\n", f"\n{group}:\n  {name}: {default}\n")
    header = f"class {group.title()}Config:\n"
    replace_in(root / "feedline/config/schema.py", header, f"{header}    {name}: {definition}\n")


def make_later_release(root):
    for name in ("feedline", "conf", "datasets", "models", "hydra_plugins"):
        shutil.copytree(ROOT / name, root / name)
    shutil.copy(ROOT / "train.py", root)
    replace_in(root / "conf/config.yaml", "scheduler: onecycle", "scheduler: cosine")
    replace_in(root / "conf/config.yaml", "val: 0.2", "val: 0.4")
    replace_in(root / "conf/optimizer/adamw.yaml", "weight_decay: 0.01", "weight_decay: 0.9")
    replace_in(root / "conf/model/mlp.yaml", "dropout: 0.0", "dropout: 0.5")
    append_to(root / "conf/optimizer/adamw.yaml", "eps: 0.1\n")
    append_to(root / "feedline/tasks/classification.py", NEW_DEFAULT_METRIC)
    for name in ("datasets/csv.py", "models/mlp.py", "hydra_plugins/feedline_optuna/sweeper.py"):
        append_to(root / name, "# Edited by the release.\n")
    names = "Auto | list[str] = key(NAMES, INFERENCE_MAY_SET, neutral=[])"
    add_shared_key(root, "dataset", "captions", names, "auto")
    add_shared_key(root, "model", "stem", "str | None = key(neutral=None)", "null")


def give_a_stored_run_the_users_format(folder):
    """As the release would have stored it: `text` lies flat, and nothing says whose it is."""
    shutil.rmtree(folder / "checkpoints")
    file = folder / ".hydra/config.yaml"
    config = yaml.safe_load(file.read_text())
    options = yaml.safe_load((ROOT / "conf/dataset/csv.yaml").read_text())
    shared = {name: value for name, value in config["dataset"].items() if name not in options}
    config["dataset"] = shared | {"format": "reviews", "text": "body"}
    file.write_text(yaml.safe_dump(config))


def run_commands(root):
    subprocess.run(
        [sys.executable, "-c", DRIVER, json.dumps(COMMANDS)],
        cwd=root,
        env=importing_from(root),
        check=True,
        timeout=240,
    )
    return json.loads((root / "outcomes.json").read_text())


def test_a_later_release_keeps_stored_work_and_users_keys():
    """One test, since all of it shares one process of the later release."""
    root = Path.cwd()
    make_later_release(root)
    unpack_stored_runs(root)
    for name, text in USERS_FILES.items():
        (root / name).write_text(text)
    Path(BY_HISTORY, "result.json").unlink()
    give_a_stored_run_the_users_format(Path(OLD_PLUGIN_RUN))

    outcomes = run_commands(root)
    for name, (status, output) in outcomes.items():
        assert status == (1 if name == "asked change" else 0), f"{name}: {output}"
    outputs = {name: output for name, (_, output) in outcomes.items()}
    check_new_runs_get_the_new_defaults()
    check_sweeps_go_on(outputs)
    check_runs_go_on(outputs)
    check_keys_reach_the_users_functions(outputs)


def check_new_runs_get_the_new_defaults():
    config = checkpoint("new")["config"]
    assert (config["scheduler"]["name"], config["optimizer"]["eps"]) == ("cosine", 0.1)
    assert config["dataset"]["captions"] == ["a b", "c"]
    assert result_of("new")["monitor"] == "f1"
    assert result_of("reviews")["code"].keys() == {"datasets/reviews.py", "net.py", "notes.py"}


def check_sweeps_go_on(outputs):
    for name in SWEEPS:
        output = outputs[name]
        assert output.count("Finished already") == output.count("Resuming after step 5") == 1
        assert output.count("Defaults have changed") == 3
        assert "optimizer.weight_decay=0.01 (today 0.9)" in output
        assert "Edited since" not in output
        assert len(rows_of(f"interrupted/{name}/summary.csv")) == 3
        for unbroken in Path("finished", name).glob("*_optimizer*"):
            assert_same_training(Path("interrupted", name, unbroken.name), unbroken)
    assert outputs["sweep again"].count("Finished already") == 3


def check_runs_go_on(outputs):
    for name in ("classes_from_images", "classes_from_arrays"):
        assert_same_training(Path("interrupted", name), Path("finished", name))
    assert "scheduler=onecycle (today cosine)" in outputs["resume=auto"]
    assert "scheduler.name cannot change" in outputs["asked change"]


def check_keys_reach_the_users_functions(outputs):
    def seen(command):
        return json.loads(Path("seen", command).read_text())

    declared = {"text": 1.5, "engines_text": [], "stem": [1, 2]}
    assert seen("declared") == seen("resumed") == declared
    assert seen("predicted") == declared | {"text": "third"}
    # Without the plus, `model.stem` is the engine's key.
    assert seen("overridden") == {"text": "other", "engines_text": []}
    assert seen("stored before") == {"text": "body", "engines_text": []}
    assert yaml.safe_load(outputs["not taken"])["dataset"]["text"] == ["a", "b"]
