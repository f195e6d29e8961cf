import errno
import os
import shutil
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from helpers import (
    ROOT,
    epoch,
    finish,
    ids,
    needs_posix,
    result_of,
    start,
    text_table,
    write_folder,
)
from PIL import Image

import feedline
from feedline.cache import stores
from feedline.data.fields.image.decoding import Decoder
from feedline.data.store import column_files as store
from feedline.data.store import key

LONG = "x,y\n" + "".join(f"{at}.5,{'ab'[at % 2]}\n" for at in range(500))


def inputs(overrides):
    with feedline.load(overrides) as data:
        order, values, _ = epoch(data.train)
    return values[torch.tensor(order).argsort()]


def test_images_are_decoded_once_for_any_split_and_seed(folder, monkeypatch, capsys):
    expected = inputs([*folder, "loader.cache=off", "seed=1", "split.seed=1"])
    assert not Path("cache").exists()
    inputs(folder)
    assert f"in {Path('cache').absolute()}" in capsys.readouterr().out
    monkeypatch.delattr(Decoder, "decode")
    assert torch.equal(inputs([*folder, "seed=1", "split.seed=1"]), expected)
    assert len(stores()) == 1


def test_check_and_train_share_a_store_whatever_the_path_is_called(folder, cli):
    assert "Decoding once" in cli("check", "dataset.path=photos")[1]
    for path in ("photos", "./photos/../photos", Path("photos").absolute()):
        status, output = cli("train", f"dataset.path={path}", "trainer.max_steps=1")
        assert (status, "Decoding once" in output) == (0, False)
    assert len(stores()) == 1


@pytest.mark.parametrize("changed", ["code", "library"])
def test_another_version_of_a_parser_rebuilds_the_store(folder, changed, monkeypatch, capsys):
    monkeypatch.setattr(key, "parser_version", key.parser_version.__wrapped__)
    monkeypatch.setattr(key, "PACKAGE", Path("package"))
    shutil.copytree(ROOT / "feedline" / "data" / "fields", "package/data/fields")
    inputs(folder)
    inputs(folder)
    assert capsys.readouterr().out.count("Decoding once") == 1
    if changed == "code":
        with Path("package/data/fields/image/decoding.py").open("a") as file:
            file.write("MENDED = True\n")
    else:
        monkeypatch.setattr(key, "version", lambda name: "99.0")
    inputs(folder)
    assert "Decoding once" in capsys.readouterr().out
    assert len(stores()) == 1


@needs_posix
def test_an_edit_that_keeps_size_and_time_rebuilds_the_store():
    overrides = text_table("x,y\n1.5,a\n2.5,b\n", "split.val=0")
    feedline.load(overrides).close()
    before = Path("t.csv").stat()
    Path("t.csv").write_text("x,y\n1.5,a\n2.5,c\n")
    os.utime("t.csv", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert feedline.load(overrides).classes == ["a", "c"]
    assert len(stores()) == 1


def test_an_edited_or_moved_image_rebuilds_the_store(folder):
    inputs(folder)
    Image.new("L", (12, 12), 7).save("photos/a/000.png")
    Path("photos/a/001.png").rename("photos/b/001.png")
    assert torch.equal(inputs(folder), inputs([*folder, "loader.cache=off"]))


@pytest.mark.parametrize("damage", ["flip", "cut", "state", "remove"])
def test_a_damaged_store_is_rebuilt(folder, damage, capsys):
    expected = inputs(folder)
    file = stores()[0].folder / ("state.json" if damage == "state" else "image0")
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content[:100] if damage == "cut" else content)
    if damage == "remove":
        file.unlink()
    assert torch.equal(inputs(folder), expected)
    assert "was damaged" in capsys.readouterr().err


def fail_on_write(monkeypatch, number, error):
    real, calls = store.StoreWriter._write, []

    def write(self, name, array):
        calls.append(name)
        if len(calls) == number:
            raise error
        real(self, name, array)

    monkeypatch.setattr(store.StoreWriter, "_write", write)
    return calls


def test_an_interrupted_build_goes_on(small_shards, monkeypatch):
    overrides = text_table(LONG)
    calls = fail_on_write(monkeypatch, 32, KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        feedline.load(overrides)
    resumed = inputs(overrides)
    writes = len(calls)
    shutil.rmtree("cache")
    assert torch.equal(inputs(overrides), resumed)
    assert writes - 32 == len(calls) - writes - 30


def test_a_disk_that_fills_leaves_the_source(small_shards, monkeypatch):
    fail_on_write(monkeypatch, 20, OSError(errno.ENOSPC, "No space left on device"))
    data = feedline.load(text_table(LONG))
    assert sorted(ids(data.train) + ids(data.val)) == list(range(500))
    assert data.access.plan.method == "streamed"
    if os.name == "posix":  # On Windows the targets stay, since the scan has them mapped.
        assert stores()[0].size == 0


@needs_posix
def test_a_real_process_whose_store_cannot_grow_still_trains():
    import resource

    overrides = text_table(LONG + LONG.partition("\n")[2] * 40, "model=mlp", "model.hidden=[4]")
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (100_000, 100_000))
    output = finish(start(*overrides, "trainer.max_steps=2", "hydra.run.dir=run", preexec_fn=limit))
    assert "No store is kept: it cannot be written" in output
    assert result_of("run")["samples"]["train"] == 16_400


def test_a_cache_on_the_network_gets_a_warning(folder, monkeypatch, capsys):
    mounts = [SimpleNamespace(mountpoint=str(Path.cwd()), fstype="nfs4")]
    monkeypatch.setattr("psutil.disk_partitions", lambda all: mounts)
    inputs(folder)
    assert "network file system" in capsys.readouterr().err


def test_images_that_do_not_fit_come_from_the_source():
    overrides = [*write_folder(Path("d"), count=90), "dataset.image_size=original"]
    expected = inputs([*overrides, "loader.cache=off"])
    with feedline.load([*overrides, "loader.cache_limit=10kB"]) as data:
        assert 0 < data.access.scan.stored < 90
    assert torch.equal(inputs([*overrides, "loader.cache_limit=10kB"]), expected)
    assert stores()[0].size <= 10_000


def test_only_unused_stores_are_evicted_or_cleared(cli):
    sets = [[*write_folder(Path(name), count=60), "loader.cache_limit=32kB"] for name in "xyz"]
    Path("cache/stores/mine").mkdir(parents=True)
    held = feedline.load(sets[0])
    inputs(sets[1])
    inputs(sets[2])
    assert [entry.source()[-1] for entry in stores()] == ["x", "z"]
    assert "in use" in cli("cache")[1]
    assert "Removed 1 store" in cli("cache", "clear")[1]
    assert [entry.source()[-1] for entry in stores()] == ["x"]
    assert Path("cache/stores/mine").exists()
    if os.name == "posix":  # Windows does not remove a file that is mapped.
        shutil.rmtree("cache")
    assert len(ids(held.train)) == 48


def test_a_cache_that_cannot_be_written_is_left_out(folder, capsys):
    Path("cache").write_text("a file in the way")
    assert len(inputs(folder)) == 24
    assert "cannot be written" in capsys.readouterr().err


def test_two_runs_started_together_share_a_store_and_no_folder():
    overrides = [*write_folder(Path("d"), count=600), "trainer.max_steps=2"]
    outputs = [finish(process) for process in [start(*overrides), start(*overrides)]]
    assert sum("Decoding once" in output for output in outputs) == 1
    first, second = map(result_of, Path("outputs").iterdir())
    assert first["metrics"] == second["metrics"]
