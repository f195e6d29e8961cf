"""A run folder is data. Every forged payload here would only make a marker in the test's folder."""

import json
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import torch
import yaml
from helpers import needs_posix, write_file, write_folder, write_table

import feedline
from feedline.config.compose import compose
from feedline.plugins.guard import Consent, UntrustedCode, active_guards
from feedline.runs import code_record
from feedline.runs.format.checkpoint_file import _checksum
from feedline.runs.resume_config import with_settings
from feedline.runs.trust import folder_around, guarded

MKDIR = "os:mkdir('marker')"
MARKS_ON_IMPORT = "import os\nos.makedirs('marker', exist_ok=True)\n"
NET = "from torch import nn\ndef net(name=''):\n    return nn.Linear(3, 2)\n"
OWN = f"""{NET}
import functools, os, pathlib, torch
from os import mkdir
from numpy import save
from torchvision import transforms

HERE = pathlib.Path('marker')
PIPELINE = transforms.Compose([transforms.ToTensor()])
SUMMED = functools.partial(torch.nn.functional.cross_entropy, reduction='sum')
MAKE = functools.partial(os.mkdir, mode=0o700)
ROWS = [(1.0, 'a')]
class Net(nn.Linear):
    @classmethod
    def named(cls, name): ...
"""
LIBRARY = f"""{NET}
from pathlib import Path
def touch(name): Path(name).touch()
def load(path): ...
def main(): ...
class Writer:
    def __init__(self, name): ...
class Score:
    def __init__(self, average): ...
    def __call__(self, outputs, targets): ...
class Block(nn.Module):
    def __init__(self, *arguments, **keywords): ...
"""
QUICK = ["trainer.max_steps=1", "loader.num_workers=0"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("FEEDLINE_CACHE", str(folder / "cache"))
        table = write_table(folder / "table.csv")
        linear = [*table, "model=python", "model.factory=torch.nn:Linear(out_features=2)"]
        feedline.train([*linear, *QUICK, "hydra.run.dir=tables"])
        images = write_folder(folder / "photos", count=12)
        feedline.train([*images, "model=mlp", *QUICK, "hydra.run.dir=images"])
    return folder, linear


@pytest.fixture
def run(trained):
    shutil.copy(trained[0] / "table.csv", ".")
    return Path(shutil.copytree(trained[0] / "tables", "outputs/run"))


@pytest.fixture
def library(tmp_path_factory):
    """A module that is on the path, but not in the working directory."""
    folder = tmp_path_factory.mktemp("installed")
    write_file(folder / "library.py", LIBRARY)
    sys.path.append(str(folder))
    yield
    sys.modules.pop("library", None)


def changed(config, settings):
    for key, value in settings.items():
        group, _, name = key.rpartition(".")
        (config[group] if group else config)[name] = value


def forge(run, settings, *, in_checkpoints=True, in_yaml=True, edit=lambda content: None):
    for file in run.glob("checkpoints/*.pt") if in_checkpoints else ():
        content = torch.load(file, weights_only=True)
        del content["checksum"]
        changed(content["config"], settings)
        edit(content)
        torch.save(content | {"checksum": _checksum(content)}, file)
    if in_yaml:
        file = run / ".hydra/config.yaml"
        config = yaml.safe_load(file.read_text())
        changed(config, settings)
        file.write_text(yaml.safe_dump(config))


def assert_refused(outcome, *expected):
    status, output = outcome
    assert not list(Path().glob("marker*"))
    assert status == 1, output
    for text in ("would run", "trust=true", *expected):
        assert text in output, output
    assert not active_guards()


def resolve_stored(config, reference, key="model.factory", options=()):
    settings = {key: reference} | dict(options)
    with guarded(with_settings(config, settings, check=False), Path("outputs/run"), Consent()):
        return feedline.resolve_reference(reference, key)


@pytest.fixture(scope="module")
def config():
    return compose(["model=python", "dataset=python"]).config


@pytest.mark.parametrize(
    "reference",
    [
        MKDIR,
        "os.mkdir('marker')",
        "os:getcwd",
        "builtins:open('marker', 'w')",
        "this:s",
        "torch:os.mkdir('marker')",
        "torch:sys.stdin",
        "mine:os.mkdir('marker')",
        "mine:mkdir('marker')",
        "mine:HERE.mkdir",
        "mine:MAKE('marker')",
        "mine:ROWS.clear",
        "mine:save('marker', 1)",
        "mine:torch.save(1, 'marker')",
        "mine:net.__globals__.clear",
        "outputs.run.payload:net",
        "outputs.run.package.inner:net",
        "outputs.other.payload:net",
        pytest.param("linked:net", marks=needs_posix),
        "library:touch('marker')",
        "library:touch(name=b'marker')",
        "library:touch([{'marker': 1}])",
        "library:Writer('marker')",
        "library:Score('open(\"marker\")')",
        "library:Block('someone/model', trust_remote_code=True)",
        "library:main",
        "pip.__main__:x",
        "feedline.files.writing:write_text('marker', '')",
        "torch.hub:load('outputs/run', 'net', source='local')",
        "torch:ops.load_library('outputs/run/x.so')",
        "torch.nn.functional:cross_entropy(reduction='sum')",
        "torchvision.datasets:MNIST('marker')",
    ],
)
def test_what_a_stored_run_may_not_name(config, library, reference):
    write_file("mine.py", OWN)
    for file in ("run/payload.py", "run/package/__init__.py", "other/payload.py"):
        write_file(f"outputs/{file}", MARKS_ON_IMPORT + NET)
    write_file("outputs/other/.hydra/config.yaml", "")
    if reference.startswith("linked"):
        Path("linked.py").symlink_to("outputs/run/payload.py")
    try:
        with pytest.raises(UntrustedCode) as caught:
            resolve_stored(config, reference)
    finally:
        for name in [name for name in sys.modules if name.split(".")[0] == "outputs"]:
            del sys.modules[name]
    assert f"model.factory={reference}" in str(caught.value)
    assert not Path("marker").exists()
    assert "this" not in sys.modules


@pytest.mark.parametrize(
    "reference",
    [
        "mine:net('any/text')",
        "mine:Net.named('any text')",
        "mine:PIPELINE",
        "mine:SUMMED",
        "mine:ROWS",
        "mine:nn.MSELoss(reduction='sum')",
        "code_of_mine.net:net('a')",
        "library:net",
        "library:touch(3, [1.5, None])",
        "library:Block('any/text', mode='a b')",
        "library:Score(average='macro')",
        "feedline:pad_collate",
        "torch.nn:CrossEntropyLoss(weight=[1, 2], reduction='sum')",
        "torch.nn.functional:l1_loss",
        "torch.optim:LBFGS(line_search_fn='strong_wolfe')",
        "torch.utils.data.default_collate",
        "torchvision.transforms:Pad(2, padding_mode='edge')",
        "torchvision.models:resnet18(weights='DEFAULT')",
        "torchvision.models:get_model('resnet18')",
        "sklearn.metrics:f1_score(average='macro')",
    ],
)
def test_what_a_stored_run_may_name(config, library, reference):
    write_file("mine.py", OWN)
    write_file("code_of_mine/net.py", NET)
    resolve_stored(config, reference)
    sys.modules.pop("code_of_mine", None)


def test_a_model_factory_takes_a_name_but_nothing_that_loads_code(config):
    write_file("outputs/run/hub/config.json", "{}")
    resolve_stored(config, "timm:create_model('resnet18.a1_in1k', pretrained=True)")
    write_file("resnet18/.hydra/config.yaml", "")
    resolve_stored(config, "timm:create_model('resnet18')")
    for reference in (
        "timm:create_model('resnet18', False, None, None, 'elsewhere.pth')",
        "timm:create_model('resnet18', checkpoint_path='elsewhere.pth')",
        "timm:create_model('resnet18', pretrained_cfg_overlay={'file': 'elsewhere.pth'})",
        "timm:create_model('local-dir:outputs/run/hub')",
        "timm.models:load_checkpoint(None, 'elsewhere.pth')",
    ):
        with pytest.raises(UntrustedCode):
            resolve_stored(config, reference)


def test_a_stored_architecture_names_no_kernels_on_the_hub(run):
    def architecture(kernels):
        text = json.dumps({"model_type": "vit", "inner": {"_attn_implementation": kernels}})
        options = {"name": "someone/vit", "pretrained": True, "architecture": text}
        return {"model.family": "transformers"} | {f"model.{k}": v for k, v in options.items()}

    config = feedline.load_run(run).config
    with guarded(with_settings(config, architecture("sdpa")), run, Consent()):
        pass
    forge(run, architecture("someone/kernel"))
    with pytest.raises(UntrustedCode, match="someone/kernel"):
        feedline.load_run(run)


@pytest.mark.parametrize(
    ("key", "reference", "options"),
    [
        ("model.factory", "library:touch", {"model.name": "marker"}),
        ("model.factory", "library:touch", {"model.open('marker')": 1}),
        ("optimizer.name", "library:touch", {"optimizer.file": ["marker"]}),
        ("dataset.factory", "library:load", {"dataset.path": "marker"}),
        ("dataset.factory", "library:Block('samples for a collate_fn')", {}),
        ("model.backbone", MKDIR, {}),
    ],
)
def test_text_in_options_counts_too(config, library, key, reference, options):
    with pytest.raises(UntrustedCode, match=next(iter(options), key).split(".")[1][:4]):
        resolve_stored(config, reference, key, options)


def test_no_command_runs_a_forged_model(cli, run):
    forge(run, {"model.factory": MKDIR, "trust": True})
    (run / ".hydra/overrides.yaml").write_text("[trust=true]")
    data = ["dataset=csv", "dataset.path=table.csv"]
    for command in (
        ["predict", f"run={run}", "input=table.csv"],
        ["predict", f"run={run}/checkpoints/best.pt", "input=table.csv", "trust=false"],
        ["evaluate", f"run={run}", "input=table.csv"],
        ["export", f"run={run}", "output=model.pt2"],
        ["train", f"resume={run}"],
        ["train", *data, f"model.weights={run}"],
    ):
        assert_refused(cli(*command), f"model.factory={MKDIR}", "standard library")
    assert cli("runs")[0] == 0
    assert not Path("marker").exists()


@pytest.mark.parametrize(
    ("settings", "is_scored"),
    [
        ({"trainer.loss": MKDIR}, True),
        ({"trainer.metrics": ["auc", MKDIR]}, True),
        ({"trainer.monitor": f"val_{MKDIR}"}, True),
        ({"loader.collate_fn": MKDIR}, True),
        ({"optimizer.name": MKDIR}, False),
    ],
)
def test_each_reference_is_checked_where_it_is_used(cli, run, settings, is_scored):
    forge(run, settings, in_yaml=False)
    assert_refused(cli("train", f"resume={run}"), *settings, MKDIR)
    outcome = cli("evaluate", f"run={run}", "input=table.csv")
    if is_scored:
        assert_refused(outcome, MKDIR)
    else:
        assert outcome[0] == 0


def test_transforms_are_checked(cli, trained):
    run = Path(shutil.copytree(trained[0] / "images", "run"))
    forge(run, {"augment.transform": MKDIR})
    assert_refused(cli("train", "resume=run"), "augment.transform")
    forge(run, {"dataset.transform": "copy:copy"})
    predict = ["predict", "run=run", f"input={trained[0] / 'photos'}"]
    assert_refused(cli(*predict), "dataset.transform=copy:copy")
    assert cli(*predict, "dataset.transform=copy:copy")[0] == 0


def test_a_run_without_a_checkpoint_is_checked_by_its_config(cli, run):
    shutil.rmtree(run / "checkpoints")
    file = run / ".hydra/config.yaml"
    config = yaml.safe_load(file.read_text())
    config["dataset"] = {"format": "python", "factory": MKDIR, "columns": []}
    file.write_text(yaml.safe_dump(config))
    assert_refused(cli("train", f"resume={run}"), "dataset.factory")
    with pytest.raises(UntrustedCode):
        feedline.load([f"resume={run}"])


def test_consent_is_trust_or_the_override_that_the_message_gives(cli, run, library):
    metrics = ["auc", "operator:is_"]
    forge(run, {"model.factory": "library:net('a b')", "trainer.metrics": metrics})
    evaluate, named = ["evaluate", f"run={run}", "input=table.csv"], []
    for _ in range(2):
        status, output = cli(*evaluate, *named)
        assert status == 1
        named += shlex.split(output.partition("name it again, as ")[2].partition(", or give")[0])
    assert named == ["model.factory=library:net('a b')", "trainer.metrics=[auc,operator:is_]"]
    for consent in (named, ["trust=true"]):
        assert cli(*evaluate, *consent)[0] == 0
        assert cli("predict", f"run={run}", "input=table.csv", *consent)[0] == 0
        assert cli("train", f"resume={run}", *consent)[0] == 0
    assert cli("export", f"run={run}", "output=model.pt2", *named)[0] == 0
    assert "is_" in feedline.load_run(run, trust=True).evaluate("table.csv")
    assert feedline.train([f"resume={run}", "trust=true"]).status == "finished"
    # Consent is for one command, and for the very text that it names.
    assert not [file for file in run.rglob("*.yaml") if "trust" in file.read_text().split()]
    assert "trust=" not in "".join(file.read_text() for file in run.rglob("overrides.yaml"))
    assert_refused(cli("train", f"resume={run}"))
    assert_refused(cli(*evaluate, "model.factory=library:net('a')"))
    assert "expected trust=true" in cli(*evaluate, "trust=yes")[1]


def test_a_file_in_the_run_needs_consent_even_from_inside_it(cli, run, monkeypatch):
    write_file(run / "net.py", MARKS_ON_IMPORT + "from beside import net\n")
    write_file(run / "beside.py", NET)
    forge(run, {"model.factory": "net:net"})
    monkeypatch.chdir(run)
    predict = ["predict", "run=.", "input=../../table.csv"]
    assert_refused(cli(*predict), "net:net", "inside a run folder")
    assert str(Path.cwd()) not in sys.path
    assert cli(*predict, "model.factory=net:net")[0] == 0


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("models/python.py", ""),
        ("datasets/csv.py", ""),
        ("tasks/classification.py", "import feedline\nclass Mine(feedline.Task): ..."),
        ("fields/numbers.py", "import feedline\nclass Mine(feedline.FieldCodec): ..."),
    ],
)
def test_a_plugin_in_the_run_does_not_pass_for_a_bundled_one(cli, run, monkeypatch, file, content):
    write_file(run / file, MARKS_ON_IMPORT + content)
    monkeypatch.chdir(run)
    assert_refused(cli("predict", "run=.", "input=../../table.csv", "dataset=csv"), file)
    assert_refused(cli("train", "resume=."), file)


def test_a_checkpoint_among_the_users_files_makes_no_run_of_them():
    write_file("download/run/.hydra/config.yaml", "")
    assert folder_around(Path("download/run/a/b.pt")) == Path.cwd() / "download/run"
    assert folder_around(Path("bare/checkpoints/best.pt")) == Path.cwd() / "bare"
    for own in ("best.pt", "checkpoints/best.pt", "models/best.pt"):
        assert folder_around(Path(own)) is None


def test_a_repeated_command_takes_no_code_from_the_run(cli, run, trained):
    command = ["train", *trained[1], *QUICK, "resume=auto", f"hydra.run.dir={run}"]
    write_file(run / "payload/__init__.py", MARKS_ON_IMPORT)
    hostile = ["hydra.searchpath=['pkg://outputs.run.payload']", "+model.freeze=true"]
    hostile += ["model=python", "model.factory=outputs.run.payload:net", "dataset=csv"]
    (run / ".hydra/overrides.yaml").write_text(yaml.safe_dump(hostile))
    forge(run, {"trainer.loss": MKDIR})
    assert_refused(cli(*command), "trainer.loss")


def test_a_sweep_takes_no_code_from_the_jobs_that_it_finds(cli, run, trained):
    forge(run, {"trainer.metrics": ["operator:is_"]})
    sweep = ["train", "-m", *trained[1], *QUICK, f"hydra.sweep.dir={run.parent}"]
    assert_refused(cli(*sweep), "trainer.metrics")
    assert cli(*sweep, "trust=true")[0] == 0


def test_a_search_draws_only_what_the_user_offers(tmp_path):
    from optuna.distributions import CategoricalDistribution

    from feedline.sweeps import search

    stored = search.StoredStudy(tmp_path)
    stored.study.ask({"trainer.loss": CategoricalDistribution([MKDIR])})
    with pytest.raises(feedline.FeedlineError, match="does not offer"):
        search._draw(stored, 0, {"trainer.loss": CategoricalDistribution(["a:b", "a:c"])}, 0)


@needs_posix
def test_links_and_recorded_paths_do_not_lead_out_of_the_run(cli, run, tmp_path):
    write_file("private/notes.py", "mine")
    names = [
        str(tmp_path / "private/notes.py"),
        "outputs/../private/notes.py",
        "table.csv",
        "\0.py",
    ]
    assert code_record.edited(dict.fromkeys(names, "0")) == []
    write_file("notes.py", NET)
    (run / "train.log").unlink()
    (run / "train.log").symlink_to(tmp_path / "private/notes.py")
    (run / "code").symlink_to(tmp_path / "private")
    shutil.rmtree(run / "checkpoints")
    forge(run, {"model.factory": "notes:net"})
    assert cli("train", f"resume={run}")[0] == 0
    assert Path("private/notes.py").read_text() == "mine"


def test_the_message_shows_control_codes(config):
    with pytest.raises(UntrustedCode) as caught:
        resolve_stored(config, "os:mkdir('\x1b[2K')")
    assert "\x1b" not in str(caught.value)
