"""With `dataset.path` and no `dataset=`, the path decides the format."""

import gzip
import json
import struct
from pathlib import Path

import numpy as np
import pytest
import yaml
from helpers import parcels, refusal, result_of, write_file, write_folder
from PIL import Image

import feedline
from benchmarks.formats import example, framed

FRAME = parcels(24)
LABELS = np.arange(24, dtype=np.uint8) % 2


def write(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content.encode() if isinstance(content, str) else content)


def images(pattern):
    paths = [pattern.format(index) for index in range(24)]
    for index, path in enumerate(paths):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.eye(8, dtype=np.uint8) * (index % 2)).save(path)
    return paths


def records(path):
    write(path, framed(example({"x": [index + 0.5], "label": [index % 2]}) for index in range(24)))


def idx_files():
    write("d/train-images-idx3-ubyte", struct.pack(">4I", 0x803, 24, 8, 8) + bytes(24 * 64))
    write("d/train-labels-idx1-ubyte", struct.pack(">2I", 0x801, 24) + LABELS.tobytes())


def sample_files():
    write("d/labels.csv", "".join(f"s{index},{index % 2}\n" for index in range(24)))
    for index in range(24):
        np.save(f"d/s{index}.npy", np.full(3, index, np.float32))


def listed(line, head=""):
    return head + "".join(line.format(path, at % 2) for at, path in enumerate(images("i/{}.png")))


def described_parquet():
    write("d/dataset_info.json", json.dumps({"name": "parcels", "rows": 24}))
    FRAME.to_parquet("d/part-0.parquet")


CSV, LINES = FRAME.to_csv(index=False), FRAME.to_json(orient="records", lines=True)
PATHS = {
    "a CSV": ("csv", "t.csv", lambda: write("t.csv", CSV)),
    "gzip": ("csv", "t", lambda: write("t", gzip.compress(CSV.encode()))),
    "blanks": ("csv", "t.data", lambda: write("t.data", CSV.replace(",", "  "))),
    "a folder of CSVs": ("csv", "d", lambda: write("d/2024/t.tsv", CSV.replace(",", "\t"))),
    "a folder of text": ("csv", "d", lambda: (write("d/train.txt", CSV), write("d/README", "x"))),
    "a glob": ("csv", "t*.csv", lambda: write("t1.csv", CSV)),
    "Parquet": ("parquet", "t.bin", lambda: FRAME.to_parquet("t.bin")),
    "a folder of Parquet": ("parquet", "d", described_parquet),
    "JSON lines": ("json", "t.txt", lambda: write("t.txt", LINES)),
    "a folder of JSON": ("json", "d", lambda: write("d/t.json", FRAME.to_json(orient="records"))),
    "class folders": (
        "imagefolder",
        "d",
        lambda: (write_folder(Path("d"), count=24), write("d/t.csv", CSV)),
    ),
    "a map file": ("mapfile", "m.txt", lambda: write("m.txt", listed("{} {}\n"))),
    "a CSV of images": (
        "mapfile",
        "m.csv",
        lambda: write("m.csv", listed("{},{}\n", "image,label\n")),
    ),
    "JSON of images": (
        "mapfile",
        "m.jsonl",
        lambda: write("m.jsonl", listed('{{"file": "{}", "label": {}}}\n')),
    ),
    "masks": ("segmentation", "d", lambda: (images("d/images/{}.png"), images("d/masks/{}.png"))),
    "arrays": ("tensors", "a.npz", lambda: np.savez("a.npz", x=np.eye(24), y=LABELS)),
    "sample files": ("ptfiles", "d", sample_files),
    "records": (
        "tfrecord",
        "d",
        lambda: (records("d/r-00000-of-00001"), write("d/info.json", "{}")),
    ),
    "idx files": ("mnist", "d", idx_files),
    "CIFAR": (
        "cifar",
        "d",
        lambda: write("d/data_batch_1.bin", b"".join(bytes([label]) * 3073 for label in LABELS)),
    ),
}


@pytest.mark.parametrize("case", PATHS)
def test_a_path_is_recognised_and_read(case, capsys):
    choice, path, write_data = PATHS[case]
    write_data()
    assert feedline.load([f"dataset.path={path}", "split.val=0"]).samples["train"] == 24
    assert f"Recognised {path} as dataset={choice}\n" in capsys.readouterr().out


def test_the_keys_of_the_recognised_format_are_taken_and_the_run_keeps_it(cli):
    write("t.csv", parcels(shop=[1, 2]).to_csv(index=False))
    overrides = ["dataset.path=t.csv", "dataset.categorical=shop", "model=mlp"]
    assert yaml.safe_load(cli("train", "--cfg", "job", *overrides)[1])["dataset"]["format"] == "csv"
    status, output = cli("train", *overrides, "trainer.max_epochs=1", "hydra.run.dir=run")
    assert (status, output.count("dataset=csv"), "shop (2)" in output) == (0, 1, True)
    assert cli("train", "resume=run", "trainer.max_epochs=2")[0] == 0
    assert result_of("run")["epochs"] == 2
    refusal(["dataset.path=t.csv", "dataset.masks=m"], "It comes with dataset=segmentation")
    refusal(["dataset.path=t.csv", "dataset.delimeter=,"], "Did you mean dataset.delimiter?")


def test_a_sweep_recognises_its_paths(cli):
    write("a.csv", CSV)
    write("b.csv", CSV)
    FRAME.to_parquet("c.parquet")
    sweep = ["train", "-m", "dataset.header=true", "model=mlp", "trainer.max_steps=1"]
    assert cli(*sweep, "dataset.path=a.csv,b.csv", "hydra.sweep.dir=s")[0] == 0
    assert len(list(Path("s").glob("*/result.json"))) == 2
    assert "different formats" in cli(*sweep, "dataset.path=a.csv,c.parquet")[1]


def test_where_two_formats_fit_both_are_named(capsys):
    write("d/t.csv", CSV)
    records("d/r.tfrecord")
    refusal(["dataset.path=d"], "dataset=csv and dataset=tfrecord")
    assert feedline.load(["dataset.path=d", "dataset.header=true"]).classes == ["big", "small"]
    write("e/t.csv", CSV)
    FRAME.to_parquet("e/t.parquet")
    refusal(["dataset.path=e"], "dataset=csv and dataset=parquet")
    feedline.load(["dataset=csv", "dataset.path=e"])
    assert "are both read" in capsys.readouterr().err


def test_what_is_not_recognised_says_so():
    write("notes.txt", "Dear all,\nthe data follows next week.\nThanks\n")
    refusal(["dataset.path=notes.txt"], "notes.txt is not recognised", "tfrecord")
    FRAME.to_pickle("t.pkl")
    refusal(["dataset.path=t.pkl"], "pickle")
    Path("empty").mkdir()
    refusal(["dataset.path=empty"], "holds no images")


def test_a_users_files_are_not_imported_and_a_preset_keeps_its_choice():
    write("t.csv", CSV)
    write_file("datasets/mine.py", "raise SystemExit\ndef recognises(config): ...\n")
    assert feedline.load(["dataset.path=t.csv"]).classes == ["big", "small"]
    write_file(
        "conf/experiment/maps.yaml",
        "# @package _global_\ndefaults:\n  - override /dataset: mapfile\n",
    )
    refusal(["dataset.path=t.csv", "experiment=maps"], "None of the first files")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("m.csv", "image,label\nj/8.png,a\nj/9.png,b\n", "None of the first files"),
        ("m.csv", "image,label\n0.png,a\0\n1.png,b\n", "NUL byte"),
        ("m.json", '[{"image": "0.png", "label": "a"},]', "not valid JSON"),
    ],
)
def test_a_lists_own_fault_is_named_where_its_key_was_given(name, content, cause):
    write("pictures/0.png", Path(images("i/{}.png")[0]).read_bytes())
    write(f"lists/deep/{name}", content)
    refusal([f"dataset.path=lists/deep/{name}", "dataset.root=pictures"], cause)


@pytest.mark.parametrize("content", [LINES, FRAME.to_json(orient="records", indent=1)])
def test_json_in_a_code_fence_is_not_cut_at_its_commas(content):
    write("t.json", f"```json\n{content}\n```\n")
    for chosen in ([], ["dataset=json"], ["dataset=csv"]):
        refusal([*chosen, "dataset.path=t.json"], "code fence")
