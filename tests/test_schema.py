"""What the schema says beside each key, and who gets a key that is both shared and an option."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from helpers import ROOT, refusal, unpack_stored_runs

from feedline.config.compose import compose
from feedline.config.overrides import quote_overrides
from feedline.config.schema import flatten
from feedline.config.traits import (
    SHARED_KEYS,
    is_path_key,
    may_be_set_for_inference,
    may_change_on_resume,
    store_settings,
)
from feedline.plugins.search import bundled_files
from feedline.runs.format.config import VERSION_1_SETTINGS, read_config, write_config
from feedline.runs.resume_config import with_settings

SIGNALS = "def sources(config, *, window, limit=None, **others):\n    return {}\n"


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def test_every_key_says_what_a_stored_config_without_it_gets():
    unpack_stored_runs(Path.cwd())
    stored = yaml.safe_load(Path("finished/classes_from_images/.hydra/config.yaml").read_text())
    options = {"model.width", "model.depth", "model.dropout", "optimizer.momentum"}
    in_version_1 = flatten(stored).keys() - options
    assert flatten(VERSION_1_SETTINGS).keys() == in_version_1
    # A new key needs `key(..., neutral=VALUE)` in the schema.
    assert {key for key, shared in SHARED_KEYS.items() if not shared.is_added} == in_version_1


def test_a_stored_config_is_written_back_as_it_was():
    unpack_stored_runs(Path.cwd())
    for file in Path("finished").glob("*/.hydra/config.yaml"):
        stored = yaml.safe_load(file.read_text())
        written = write_config(read_config(stored))
        if not any(shared.is_added for shared in SHARED_KEYS.values()):
            assert yaml.safe_dump(written, sort_keys=False) == file.read_text()
        assert flatten(written).items() >= flatten(stored).items()


def test_a_stored_config_is_read_without_todays_defaults():
    write("conf/trainer/default.yaml", "label_smoothing: 0.3")
    config = read_config({"dataset": {"task": "gone"}})
    assert (config.trainer.label_smoothing, config.dataset.task) == (0, "gone")


def test_a_task_is_bundled_or_in_the_working_directory():
    refusal(["dataset.task=regresion"], "is not valid: expected auto or", "mean regression?")
    refusal(["dataset.task=ranking"], "is not valid")
    write("tasks/ranking.py", "from feedline import Task\nclass Ranking(Task): ...")
    assert compose(["dataset.task=ranking"]).config.dataset.task == "ranking"


def test_options_have_traits_by_their_names():
    keys = ["resume", "dataset.val_path", "dataset.root", "model.cache_dir", "model.weights"]
    assert all(map(is_path_key, keys))
    assert not any(map(is_path_key, ["dataset.target", "dataset.rootless", "model.name"]))
    assert all(map(may_change_on_resume, ["dataset.max_rows", "dataset.masks", "trainer.device"]))
    assert not any(map(may_change_on_resume, ["dataset.cache_dir", "model.max_depth", "seed"]))
    assert all(map(may_be_set_for_inference, ["dataset.header", "loader.batch_size"]))
    assert not any(map(may_be_set_for_inference, ["dataset.mean", "trainer.loss", "model.width"]))


def test_the_store_depends_on_where_a_path_leads_and_not_on_normalisation():
    def settings(*overrides):
        return store_settings(compose(quote_overrides(list(overrides))).config.dataset)

    relative = settings("dataset=mapfile", "dataset.path=a/../map.txt", "dataset.root=.")
    absolute = [f"dataset.path={Path.cwd() / 'map.txt'}", f"dataset.root={Path.cwd()}"]
    assert relative == settings("dataset=mapfile", *absolute, "dataset.mean=0.5")
    assert relative != settings("dataset=mapfile", *absolute, "dataset.extension=.png")


def test_a_function_gets_the_shared_keys_that_it_names_and_its_yaml_declares():
    write("datasets/signals.py", SIGNALS)
    write("conf/dataset/signals.yaml", "window: hann\nlimit: 7\nhorizon: 2")
    dataset = compose(["dataset=signals"]).config.dataset
    assert dataset.options == {"window": "hann", "limit": 7}
    assert (dataset.window, dataset.limit, dataset.horizon) == (None, 7, 2)

    config = compose(["dataset=signals", "dataset.window=3"]).config
    assert (config.dataset.options["window"], config.dataset.window) == (3, 3)
    config = with_settings(config, {"dataset.window": "flat", "dataset.limit": 9})
    assert config.dataset.options == {"window": "flat", "limit": 9}
    assert (config.dataset.window, config.dataset.limit) == (None, 9)

    settled = replace(config, dataset=replace(config.dataset, limit=5))
    assert read_config(write_config(settled)) == settled


def test_a_users_factory_gets_a_shared_key_that_it_names_and_a_librarys_does_not():
    write("net.py", "def net(freeze): ...")
    overrides = ["model=python", "+model.freeze=true"]
    model = compose([*overrides, "model.factory=net:net"]).config.model
    assert (model.options["freeze"], model.freeze) == (True, True)
    overrides = ["model=python", "+model.weights=run", "model.factory=torchvision.models:resnet18"]
    assert "weights" not in compose(overrides).config.model.options


def test_a_plugin_is_imported_early_only_for_a_clash():
    write("datasets/signals.py", "import torch\n" + SIGNALS)
    write("conf/dataset/signals.yaml", "format: signals\nrate: 8")
    code = "import sys, feedline.cli as c; c.main(['train', '--cfg', 'dataset=signals']);"
    code += "print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).endswith("False\n")


def test_the_list_of_bundled_files_is_complete():
    if not (ROOT / ".git").exists():
        pytest.skip("this is no git checkout")
    command = ["git", "ls-files", "conf", "datasets", "models", "hydra_plugins", "train.py"]
    assert set(subprocess.check_output(command, cwd=ROOT, text=True).split()) == bundled_files()
