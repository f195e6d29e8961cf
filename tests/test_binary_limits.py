"""Small files that claim, or unpack to, far more than they hold. And what fuzzing has found."""

import gzip
import json
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import epoch, load_plain, refusal, write_file
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from benchmarks.formats import example, framed
from feedline import DamagedSample, FeedlineError
from feedline.data.formats import load_arrays
from feedline.data.formats.records import example as example_module
from feedline.data.formats.records.example import parse_example

pytestmark = pytest.mark.filterwarnings("ignore:Validating sparse")
SMALL = "dataset.max_record_bytes=1000000"
RECORDS = ["dataset=tfrecord", "dataset.path=r"]


def repacked(path, method):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def test_arrays_that_unpack_too_far():
    zeros, labels = torch.zeros(10, 100_000), torch.arange(10) % 2
    np.savez_compressed("packed.npz", x=zeros, y=labels)
    torch.save((zeros, labels), "packed.pt")
    repacked("packed.pt", zipfile.ZIP_DEFLATED)
    torch.save((torch.zeros(1).expand(10, 100_000), labels), "expanded.pt")
    sparse.save_npz("tall.npz", sparse.coo_matrix((10**10, 2)))
    for name in ("packed.npz", "packed.pt", "expanded.pt", "tall.npz"):
        with pytest.raises(DamagedSample, match=r"200 times its size.*dataset\.max_record_bytes"):
            load_arrays(Path(name), max_bytes=10**6, keep_sparse=True)
    overrides = ["dataset=tensors", "dataset.path=packed.npz"]
    refusal([*overrides, SMALL], "unpacks to more")
    assert load_plain(overrides).samples["train"] == 10


def test_files_of_arrays_past_the_other_limits():
    in_itself = []
    in_itself += [in_itself, in_itself]
    torch.save({"x": in_itself}, "nested.pt")
    np.savez("lzma.npz", x=np.zeros(2))
    repacked("lzma.npz", zipfile.ZIP_LZMA)
    Path("header.safetensors").write_bytes(struct.pack("<Q", 2**22 + 1) + bytes(2**22 + 1))
    np.savez("index.npz", format="csr", shape=[1, 2], data=[1], indices=[10**9], indptr=[0, 1])
    torch.save(torch.sparse_coo_tensor([[10**9]], [1], (2,), check_invariants=False), "index.pt")
    for name, expected in (
        ("nested.pt", "contains itself"),
        ("lzma.npz", "not packed as NumPy"),
        ("header.safetensors", "header of more than"),
        ("index.npz", "cannot be read"),
        ("index.pt", "cannot be read"),
    ):
        with pytest.raises(DamagedSample, match=expected):
            load_arrays(Path(name))


def test_gzip_files_that_unpack_too_far():
    one_record = framed([example({"x": [1.0], "y": [0]})])
    Path("r").write_bytes(gzip.compress(one_record * 15_000) * 4)
    refusal([*RECORDS, SMALL], "200 times its size")
    images = struct.pack(">4I", 0x803, 2, 1000, 1000) + bytes(2_000_000)
    Path("train-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
    Path("train-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, 2) + b"\0\1")
    refusal(["dataset=mnist", "dataset.path=.", SMALL], "2 x 1000 x 1000", "200 times")


def test_a_record_with_too_much_in_it(monkeypatch):
    monkeypatch.setattr(example_module, "_SMALL_RECORD_BYTES", 10)
    for limit in ("_MOST_FEATURES", "_MOST_FIELDS", "_MOST_INTEGERS"):
        monkeypatch.setattr(example_module, limit, 100)
    fitting = {"ints": [-1] * 100, "floats": [0.5] * 1000, "image": [bytes(1000)]}
    assert parse_example(example(fitting), "it").keys() == fitting.keys()
    for features, expected in (({"x": [1] * 101}, "integers"), ({"x": [b""] * 101}, "strings")):
        with pytest.raises(FeedlineError, match=f"more than 100 .*{expected}"):
            parse_example(example(features), "it")
    Path("r").write_bytes(framed(example({f"x{at}": [1]}) for at in range(9)))
    refusal([*RECORDS, "dataset.max_columns=8"], "dataset.max_columns=8")


@given(st.binary(max_size=6), st.integers(0, 60))
def test_any_bytes_within_a_record_give_features_or_damage(monkeypatch, noise, place):
    monkeypatch.setattr(example_module, "_SMALL_RECORD_BYTES", 1)
    record = example({"x": [1, 300], "name": [b"cat"], "size": [0.5] * 9})
    parsed = parse_example(record[:place] + noise + record[place + len(noise) :], "it")
    assert isinstance(parsed, dict | DamagedSample)


def test_lists_of_labels_past_their_limits():
    Path("d").mkdir()
    np.save("d/a.npy", np.zeros(2))
    for text, expected in (
        ('{"a": ' + "[" * 5000, "nested more than 100 levels"),
        (json.dumps({"a" * 256: 1}), "more than 255 characters"),
    ):
        write_file("labels.json", text)
        refusal(["dataset=ptfiles", "dataset.path=d"], expected)


def test_class_names_that_are_no_text():
    Path("data_batch_1.bin").write_bytes(bytes(3073))
    for content, expected in ((b"\xff", "not utf-8 text"), (b"a\n" * 40_000, "lists no classes")):
        Path("batches.meta.txt").write_bytes(content)
        refusal(["dataset=cifar", "dataset.path=."], expected)


def test_a_text_input_in_rows_of_one_is_a_category():
    np.savez("a.npz", x=[["red"], ["blue"], ["red"]], y=[0, 1, 0])
    first, second, third = epoch(load_plain(["dataset=tensors", "dataset.path=a.npz"]).train)[1]
    assert first == third != second
