import gzip
import json
import struct
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import epoch, ids, labelled_images, load_plain, pixels, refusal
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file
from torch.utils.data import TensorDataset

import feedline
from benchmarks import formats
from benchmarks.formats import example, framed, png, with_crc
from benchmarks.workbench import FASHION
from feedline.data.formats.records import framing
from feedline.data.formats.records.framing import read_examples, record_shards

RECORDS = ["dataset=tfrecord", "dataset.path=r.tfrecord"]
VALUES = st.one_of(
    st.lists(st.integers(-(2**63), 2**63 - 1), min_size=1),
    st.lists(st.floats(width=32, allow_nan=False), min_size=1),
    st.lists(st.binary(), min_size=1),
)


def write_records(features):
    Path("r.tfrecord").write_bytes(content := framed(map(example, features)))
    return bytearray(content)


def read_records():
    found = [
        one for shard in record_shards(Path("r.tfrecord")) for _, one in read_examples(shard, 10**6)
    ]
    return [
        one if isinstance(one, Exception) else {k: list(v) for k, (_, v) in one.items()}
        for one in found
    ]


@given(
    st.lists(st.dictionaries(st.text(max_size=5), VALUES, max_size=3), max_size=8), st.booleans()
)
def test_any_records_survive(monkeypatch, features, packed):
    monkeypatch.setattr(framing, "SHARD_BYTES", 50)
    content = write_records(features)
    if packed:
        Path("r.tfrecord").write_bytes(gzip.compress(content))
    assert read_records() == features


@pytest.mark.parametrize("count", [8, 9, 31, 32, 4095, 4096])
def test_float_lists_survive_whatever_the_size_of_their_length(count):
    write_records(features := [{"x": [at / 4 for at in range(count)]}])
    assert read_records() == features


@given(st.integers(0, 10**6), st.integers(0, 7))
def test_any_flipped_bit_is_noticed(place, bit):
    content = write_records([{"x": [float(at)], "y": [at]} for at in range(4)])
    content[place % len(content)] ^= 1 << bit
    Path("r.tfrecord").write_bytes(content)
    refusal([*RECORDS, "loader.cache=off"], "r.tfrecord, record", "CRC")


def test_damaged_records_are_skipped_in_their_place():
    content = write_records([{"x": [float(at)], "y": [at % 2]} for at in range(40)])
    content[len(content) // 40 * 3 + 15] ^= 1
    Path("r.tfrecord").write_bytes(content + with_crc(struct.pack("<Q", 2**60)))
    refusal(RECORDS, "record 4 at byte", "CRC of the data", "record 41", "ends within")
    assert ids(load_plain([*RECORDS, "dataset.on_error=skip"]).train) == [0, 1, 2, *range(4, 40)]
    refusal([*RECORDS, "dataset.max_record_bytes=5"], "dataset.max_record_bytes")


def test_features_are_inferred_also_where_they_come_late():
    rows = [
        {"label": [b"yes" if at % 2 else b"no"], "list": [1.0, float(at)], "n": [at % 5]}
        for at in range(300)
    ]
    rows[-1] |= {"city": [b"Oslo"]}
    del rows[0]["n"], rows[1]["list"]
    write_records(rows)
    data = feedline.load(RECORDS)
    array, table = data.spec.inputs
    assert (data.classes, array.shape, table.numbers) == (["no", "yes"], (2,), ("n",))
    assert [name for name, _ in table.categories] == ["city"]
    assert feedline.train([*RECORDS, "trainer.max_steps=2"]).status == "finished"


def test_encoded_and_raw_images_in_records():
    images, _ = labelled_images(4)
    for encode in (png, np.ndarray.tobytes):
        write_records(
            {"image": [encode(one)], "height": [12], "width": [12], "label": [0]} for one in images
        )
        assert np.array_equal(pixels(RECORDS)[..., 0], images)


@pytest.mark.parametrize(
    ("path", "samples", "least"),
    [
        ("cifar10", [102, 26, 128], 0),
        ("mnist", [800, 200, 0], 0.8),
        ("penguin_gzip", [234, 100, 0], 0.9),
    ],
)
def test_real_records_train(public, path, samples, least):
    result = feedline.train(
        ["dataset=tfrecord", f"dataset.path={public / 'tfrecords' / path}", "trainer.max_epochs=4"]
    )
    assert list(result.samples.values())[:3] == samples
    assert result.metrics["val_accuracy"] > least


@pytest.mark.skipif(not FASHION.is_dir(), reason="Fashion-MNIST is absent")
def test_fashion_mnist_as_it_comes():
    result = feedline.train(
        ["dataset=mnist", f"dataset.path={FASHION}", "model=mlp", "trainer.max_steps=100"]
    )
    assert list(result.samples.values()) == [48000, 12000, 10000, 0]
    assert result.metrics["test_accuracy"] > 0.7


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda content: b"\0\0\x08\x01" + content[4:], "magic number is 00000801"),
        (lambda content: content[:-5], "only 4,315 follow"),
        (lambda content: content[:4] + b"\xff" * 12 + content[16:], "4294967295 x"),
        (lambda content: content[:7] + b"\x1d" + content[8:-144], "image has 29, label has 30"),
    ],
)
def test_a_damaged_idx_file(change, expected):
    overrides = formats.write("mnist", Path.cwd(), *labelled_images())
    file = Path("mnist/train-images-idx3-ubyte.gz")
    file.write_bytes(gzip.compress(change(gzip.decompress(file.read_bytes()))))
    refusal(overrides, file.name, expected)


@given(st.lists(st.integers(1, 4), min_size=1, max_size=3), st.integers(0, 99))
def test_cifar_batches_are_read_by_offset(tmp_path_factory, sizes, seed):
    folder = tmp_path_factory.mktemp("cifar")
    images = np.random.default_rng(seed).integers(0, 256, (sum(sizes), 3, 32, 32), np.uint8)
    for number, some in enumerate(np.split(images, np.cumsum(sizes)[:-1])):
        (folder / f"data_batch_{2 * number + 1}.bin").write_bytes(
            b"".join(b"\1" + one.tobytes() for one in some)
        )
    assert np.array_equal(
        pixels(["dataset=cifar", f"dataset.path={folder}"]), images.transpose(0, 2, 3, 1)
    )


def test_cifar_100_names_and_damage():
    overrides = ["dataset=cifar", "dataset.path=."]
    for name in ("train.bin", "test.bin"):
        Path(name).write_bytes(b"".join(bytes([7, fine]) + bytes(3072) for fine in (2, 0, 1)))
    Path("fine_label_names.txt").write_text("pear\napple\nfig\n\n")
    data = load_plain(overrides)
    assert (data.classes, epoch(data.test)[2].tolist()) == (["pear", "apple", "fig"], [2, 0, 1])
    assert load_plain([*overrides, "dataset.target=coarse"]).classes == ["7"]
    Path("train.bin").write_bytes(bytes(3074 + 10))
    refusal(overrides, "train.bin is cut: record 2, at byte 3,074")


@pytest.mark.parametrize("kind", ["npz", "npy", "pt", "tuple", "safetensors", "memory"])
def test_arrays_in_every_container(kind):
    x, y = torch.arange(12.0).view(6, 2), torch.tensor([5, 3, 5, 3, 3, 5])
    Path("d").mkdir()
    writers = {
        "npz": lambda: np.savez("d/a.npz", y=y, x=x),
        "npy": lambda: (np.save("d/x.npy", x), np.save("d/labels.npy", y)),
        "pt": lambda: torch.save({"x": x.double(), "y": y[:, None]}, "d/a.pt"),
        "tuple": lambda: torch.save((x.bfloat16(), y), "d/a.pt"),
        "safetensors": lambda: save_file({"x": x, "target": y}, "d/a.safetensors"),
        "memory": lambda: None,
    }
    writers[kind]()
    given = TensorDataset(x, y) if kind == "memory" else None
    data = load_plain(["dataset=tensors", "dataset.path=d"], dataset=given)
    _, inputs, targets = epoch(data.train)
    assert (inputs.dtype, inputs.tolist()) == (torch.float32, x.tolist())
    assert (data.classes, targets.tolist()) == (["3", "5"], [1, 0, 1, 0, 0, 1])


def test_keras_style_arrays_with_one_hot_labels():
    images, labels = labelled_images()
    np.savez(
        "k.npz",
        x_train=images,
        y_train=np.eye(3)[labels],
        x_test=images[:4],
        y_test=np.eye(3)[labels[:4]],
    )
    data = feedline.load(["dataset=tensors", "dataset.path=k.npz"])
    assert (data.classes, data.samples["test"], data.spec.shape) == (
        ["0", "1", "2"],
        4,
        (1, 12, 12),
    )


class Touches:
    def __reduce__(self):
        return Path.touch, (Path("touched"),)


def test_bad_arrays_are_refused_and_nothing_is_unpickled():
    np.savez("a.npz", x=np.zeros((5, 2)), y=np.zeros(4))
    np.save("b.npy", np.array([Touches()], object))
    torch.save({"x": Touches()}, "c.pt")
    np.save("d.npy", np.zeros((500, 2)))
    Path("d.npy").write_bytes(Path("d.npy").read_bytes()[:300])
    for name, expected in (
        ("a.npz", "x has 5, y has 4"),
        ("b.npy", "cannot be read"),
        ("c.pt", "never unpickled"),
        ("d.npy", "cannot be read"),
    ):
        refusal(["dataset=tensors", f"dataset.path={name}"], name, expected)
    assert not Path("touched").exists()


@pytest.fixture
def sample_files():
    Path("d").mkdir()
    for number in range(1, 5):
        torch.save(torch.full((3,), float(number)), f"d/id-{number}.pt")
    np.save("d/id-10.npy", np.full(3, 10, np.float32))
    Path("labels.csv").write_text(
        "id,label\n" + "".join(f"id-{at},{'ab'[at % 2]}\n" for at in (10, 4, 3, 2, 1))
    )
    return ["dataset=ptfiles", "dataset.path=d", "dataset.labels=labels.csv"]


def test_sample_files_with_a_partition(sample_files):
    Path("p.json").write_text(
        json.dumps({"train": ["id-10", "id-1"], "validation": ["id-2"], "test": ["id-3"]})
    )
    data = load_plain([*sample_files, "dataset.partition=p.json"])
    assert [epoch(side)[1][:, 0].tolist() for side in (data.train, data.val, data.test)] == [
        [1, 10],
        [2],
        [3],
    ]
    assert epoch(data.train)[2].tolist() == [1, 0]
    Path("p.json").write_text(json.dumps({"train": ["id-1"], "validation": ["id-1"]}))
    refusal([*sample_files, "dataset.partition=p.json"], "more than once: id-1")


def test_an_id_without_a_file_or_a_label(sample_files):
    Path("d/id-4.pt").rename("d/id-5.pt")
    refusal(sample_files, "id-4 has no file", "id-5 has no label")
    assert load_plain([*sample_files, "dataset.on_error=skip"]).samples["skipped"] == 2


def test_a_sample_saved_from_a_gpu_loads(sample_files, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:0")
        torch.save(torch.full((3,), 7.0), "d/id-1.pt")
    assert b"cuda:0" in Path("d/id-1.pt").read_bytes()
    assert epoch(load_plain(sample_files).train)[1][0].tolist() == [7, 7, 7]


def test_torchvision_names_its_classes_and_what_is_missing():
    overrides = formats.write("torchvision", Path.cwd(), *labelled_images())
    data = feedline.load(overrides)
    assert (data.classes, data.samples["test"]) == (["T-shirt/top", "Trouser", "Pullover"], 4)
    refusal([*overrides, "dataset.name=CIFAR10"], "dataset.download=true")
    refusal([*overrides, "dataset.name=CIFAR1O"], "Did you mean CIFAR10?")


def test_celeba_by_attribute(monkeypatch):
    monkeypatch.setattr("torchvision.datasets.CelebA._check_integrity", lambda self: True)
    Path("celeba/img_align_celeba").mkdir(parents=True)
    names = [f"{at}.jpg" for at in range(6)]
    for name, image in zip(names, labelled_images(6)[0], strict=True):
        Path("celeba/img_align_celeba", name).write_bytes(png(image))
    two = "6\nMale Smiling\n" + "".join(
        f"{name} 1 {[-1, 1][at % 2]}\n" for at, name in enumerate(names)
    )
    for file in ("list_attr_celeba", "list_bbox_celeba", "list_landmarks_align_celeba"):
        Path(f"celeba/{file}.txt").write_text(two)
    for file in ("list_eval_partition", "identity_CelebA"):
        Path(f"celeba/{file}.txt").write_text(
            "".join(f"{name} {at // 2}\n" for at, name in enumerate(names))
        )
    overrides = ["dataset=torchvision", "dataset.name=CelebA", "dataset.path=."]
    refusal(overrides, "Male, Smiling")
    data = feedline.load([*overrides, "dataset.target=Smiling"])
    assert [epoch(side)[2].tolist() for side in (data.val, data.test)] == [[0, 1], [0, 1]]
