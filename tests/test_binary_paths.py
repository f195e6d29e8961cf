"""Which binary format a path holds, and the lists that lie beside a folder of samples."""

import gzip
import json
import pickle
import unicodedata
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import epoch, ids, labelled_images, load_plain, refusal, write_file
from safetensors.torch import save_file

import feedline
from benchmarks import formats
from benchmarks.formats import example, framed
from benchmarks.workbench import FASHION
from feedline.plugins.search import import_plugin
from feedline.runs import jobs

FORMATS = ("tensors", "ptfiles", "tfrecord", "mnist", "cifar")
RECORDS = framed(example({"x": [at / 2], "y": [at % 2]}) for at in range(6))
X, Y = torch.arange(12.0).view(6, 2), torch.arange(6) % 2
SAMPLES = ["dataset=ptfiles", "dataset.path=data/samples"]


def recognised(path):
    config = replace(jobs.compose([]).config.dataset, path=str(path), options={})
    plugins = {name: import_plugin("datasets", name, "sources") for name in FORMATS}
    return [name for name, plugin in plugins.items() if plugin.recognises(config)]


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_knows_its_own_folder_and_no_other(name):
    formats.write(name, Path("data"), *labelled_images(6, side=32))
    assert recognised(f"data/{name}") == recognised(f"data/{name}/*") == [name]


def test_what_only_looks_like_one_is_not_taken(folder, table):
    Path("tokens").mkdir()
    Path("tokens/train.bin").write_bytes(bytes(5000))
    Path("tokens/events.out.tfevents").write_bytes(framed([b"\x09" + bytes(8)]))
    Path("tokens/empty.tfrecord").touch()
    Path("table.csv.gz").write_bytes(gzip.compress(Path("table.csv").read_bytes()))
    for path in ("photos", "table.csv", "table.csv.gz", "tokens", "tokens/*"):
        assert recognised(path) == []


def test_the_first_bytes_decide_whatever_the_name():
    Path("plain").write_bytes(RECORDS)
    Path("packed.csv").write_bytes(gzip.compress(RECORDS))
    torch.save((X, Y), "torch.data")
    save_file({"x": X, "y": Y}, "safe.data")
    with Path("numpy.data").open("wb") as file:
        np.savez(file, x=X, y=Y)
    for path in ["plain", "packed.csv", *Path().glob("*.data")]:
        (name,) = recognised(path)
        assert epoch(load_plain([f"dataset={name}", f"dataset.path={path}"]).train)[2].equal(Y)


def test_torchs_old_format_is_read_wherever_torch_reads_it_safely():
    torch.save((X, Y), "old.data", _use_new_zipfile_serialization=False)
    (name,) = recognised("old.data")
    overrides = [f"dataset={name}", "dataset.path=old.data"]
    try:
        torch.load("old.data", weights_only=True)
    except pickle.UnpicklingError:
        refusal(overrides, "old.data has the format of PyTorch before 1.6", "save it again")
    else:
        assert epoch(load_plain(overrides).train)[2].equal(Y)


def test_shards_without_an_extension_beside_their_descriptions():
    write_file("shards/labels.txt", "cat\ndog\n")
    Path("shards/first").write_bytes(RECORDS)
    assert recognised("shards") == ["tfrecord"]
    assert load_plain(["dataset=tfrecord", "dataset.path=shards"]).samples["train"] == 6


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("x y", "tensors"),
        ("X_train y_train X_test y_test", "tensors"),
        ("x1 x2 x3 labels", "tensors"),
        ("train val test", "tensors"),
        ("ann bob cleo", "ptfiles"),
        ("train_0 train_1 test_0", "ptfiles"),
    ],
)
def test_names_tell_arrays_of_rows_from_single_samples(names, expected):
    Path("d").mkdir()
    for name in names.split():
        np.save(f"d/{name}.npy", Y)
    assert recognised("d") == [expected]


def test_public_files_are_recognised(public):
    for path in (public / "tfrecords").iterdir():
        assert recognised(path) == ["tfrecord"]
    assert not FASHION.is_dir() or recognised(FASHION) == ["mnist"]


def test_one_idx_file_brings_the_other():
    formats.write("torchvision", Path("data"), *labelled_images(6))
    images = "data/torchvision/FashionMNIST/raw/train-images-idx3-ubyte"
    assert recognised("data/torchvision") == recognised(images) == ["mnist"]
    assert load_plain(["dataset=mnist", f"dataset.path={images}"]).samples["train"] == 6


def write_samples(names, folder="data/samples"):
    Path(folder).mkdir(parents=True)
    for at, name in enumerate(names):
        np.save(f"{folder}/{name}.npy", np.full(2, at, np.float32))


def labels_of(data):
    return "".join(data.classes[index] for index in epoch(data.train)[2])


def test_a_single_list_in_or_beside_the_folder_gives_the_labels():
    write_samples("abcd")
    refusal(SAMPLES, "dataset.labels is not set")
    write_file("data/truth.json", json.dumps(dict(zip("abcd", "pqqp", strict=True))))
    assert labels_of(load_plain(SAMPLES)) == "pqqp"
    write_file("data/notes.csv", "a,b\n")
    refusal(SAMPLES, "notes.csv, truth.json", "dataset.labels=")
    write_file("data/samples/labels.csv", "id,label\na,q\nb,q\nc,p\nd,p\n")
    assert labels_of(load_plain(SAMPLES)) == "qqpp"
    write_file("data/samples/partition.json", '{"train": ["a", "c"], "val": ["b", "d"]}')
    assert labels_of(load_plain(SAMPLES)) == "qp"


def test_the_columns_of_a_list_give_the_label_and_the_part(capsys):
    write_samples("abcd")
    rows = "a,p,1,train\nb,q,1,val\nc,q,2,train\nd,p,2,train\n"
    write_file("data/labels.csv", "id,label,site,split\n" + rows)
    data = load_plain([*SAMPLES, "dataset.target=label"])
    assert (labels_of(data), ids(data.val), capsys.readouterr().err) == ("pqp", [1], "")
    assert labels_of(load_plain(SAMPLES)) == "122"
    assert "dataset.target=label" in capsys.readouterr().err
    data = feedline.load([*SAMPLES, "split.column=site", "split.fold=2"])
    assert (data.classes, ids(data.val)) == (["p", "q"], [2, 3])
    assert load_plain([*SAMPLES, "dataset.reading_version=1"]).classes == ["train", "val"]


def test_ids_match_in_either_unicode_form_and_test_samples_need_no_label():
    write_samples([unicodedata.normalize("NFD", "é"), "z"], "data/samples/train")
    write_samples("tu", "data/samples/test")
    write_file("data/labels.json", json.dumps({"é": {"label": "p", "by": "x"}, "z": "q"}))
    data = load_plain(SAMPLES)
    assert (labels_of(data), data.samples["test"]) == ("pq", 0)
