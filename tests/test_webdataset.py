"""Tar shards, as the webdataset package and tar itself write them."""

import gzip
import io
import json
import pickle
import shutil
import socket
import subprocess
import sys
import tarfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
import webdataset
from helpers import (
    checkpoint,
    epoch,
    ids,
    labelled_images,
    load_plain,
    pixels,
    refusal,
    rows_of,
    train_until,
    write_folder,
)
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import feedline
from benchmarks.formats import png, tar
from feedline.config.compose import compose_as_given as compose
from feedline.config.sources import recognition
from feedline.data.formats import holds_shards
from feedline.data.formats.records.tar.members import read_members
from feedline.data.formats.records.tar.samples import read_samples

IMAGES, LABELS = labelled_images(24)
SHARDS = ["dataset=webdataset", "dataset.path=s", "loader.num_workers=0"]
SKIP = [*SHARDS, "dataset.on_error=skip"]
LIMIT = 2**28
FORMS = (tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT)


def write(content, name="s/0.tar"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content if isinstance(content, bytes) else tar(content))
    return Path(name)


def pairs(numbers=range(24)):
    return [
        member
        for at in numbers
        for member in ((f"k{at:02}.png", png(IMAGES[at])), (f"k{at:02}.cls", b"%d" % LABELS[at]))
    ]


def by_package(members_of, name="s/0.tar", numbers=range(24)):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    with webdataset.TarWriter(name) as writer:
        for at in numbers:
            writer.write({"__key__": f"k{at:02}", **members_of(at)})


def classified(at):
    return {"png": IMAGES[at], "cls": int(LABELS[at])}


def names_of_fields(data):
    return [(field.name, field.kind) for field in data.source.layout.fields]


@given(
    st.lists(st.tuples(st.text("aé/. _", min_size=1, max_size=130), st.binary(max_size=1100))),
    st.sampled_from(FORMS),
)
def test_members_are_those_that_tarfile_wrote(members, form):
    members = [(f"{'d' * 60}/{name}x", content) for name, content in members]
    try:
        path = write(tar(members, form))
    except ValueError:
        return  # ustar has no room for this name.
    assert list(read_members(path, LIMIT)) == members


@given(st.lists(st.sets(st.sampled_from(["jpg", "CLS", "seg.png", "json"]), min_size=1)))
def test_samples_are_those_of_the_package(suffixes):
    members = [("__meta__/a.txt", b""), ("plain", b"")]
    for at, of_sample in enumerate(suffixes):
        members += [
            (f"v1.0/{at}.{suffix}", f"{at}{suffix}".encode()) for suffix in sorted(of_sample)
        ]
    path = write(members)
    with path.open("rb") as stream:
        files = webdataset.tariterators.tar_file_expander([{"url": "", "stream": stream}])
        theirs = list(webdataset.tariterators.group_by_keys(files))
    ours = [{"__key__": one.key, "__url__": "", **one.members} for one in read_samples(path, LIMIT)]
    assert ours == theirs


@given(st.integers(0, 12 * 1024), st.booleans())
def test_a_cut_anywhere_is_reported_and_gives_only_whole_samples(length, at_a_block):
    whole = tar(pairs(range(6)))
    *intact, last = read_samples(write(whole[: length - length % 512 * at_a_block]), LIMIT)
    assert "is cut short" in last.damage
    assert [(f"{one.key}.{end}", one.members[end]) for one in intact for end in one.members] == (
        pairs(range(len(intact)))
    )


@given(st.integers(0, 12 * 1024 - 1), st.integers(1, 255))
def test_a_changed_byte_loses_no_sample_in_silence(offset, change):
    content = bytearray(tar(pairs(range(6))))
    content[offset] ^= change
    try:
        samples = list(read_samples(write(bytes(content)), LIMIT))
    except feedline.FeedlineError:
        assert offset < 512
    else:
        assert samples[-1].damage or [len(one.members) for one in samples] == [2] * 6


@pytest.mark.parametrize("path", ["s", "s/*", "s/{0..1}.t*", "s/{0.tar,1.tgz}"])
def test_the_packages_shards_are_recognised_and_read(path, capsys):
    by_package(classified, "s/0.tar", range(10))
    by_package(classified, "s/1.tgz", range(10, 24))
    assert np.array_equal(pixels([f"dataset.path={path}"])[..., 0], IMAGES)
    assert "as dataset=webdataset" in capsys.readouterr().out


def test_parts_by_name_and_a_test_part_without_labels():
    by_package(classified, "s/x-train-0.tar", range(0, 24, 2))
    by_package(classified, "s/x-val-0.tar", range(1, 24, 4))
    by_package(lambda at: {"png": IMAGES[at]}, "s/x-test-0.tar", range(3))
    write(b"0 512", "s/x-train-0.tar.idx")
    data = feedline.load(SHARDS)
    assert data.samples == {"train": 12, "val": 6, "test": 0, "skipped": 3}
    assert data.keys(np.array([1, 12, 20])) == [["k02"], ["k01"], ["k02"]]


@pytest.mark.skipif(not shutil.which("tar"), reason="tar is absent")
def test_as_tar_packs_a_folder_from_a_mac():
    clutter = [
        ("._k00.png", b"x"),
        (".DS_Store", b"x"),
        ("README.md", b"x"),
        ("__MACOSX/k.png", b""),
    ]
    for name, content in [*pairs(), *clutter]:
        write(content, f"{'long' * 30}/{name}")
    Path("s").mkdir()
    files = sorted(str(file) for file in Path().glob("long*/**/*") if file.is_file())
    subprocess.run(["tar", "czf", "s/0.tar.gz", *files], check=True)
    assert np.array_equal(pixels(SHARDS)[..., 0], IMAGES)


def test_joined_shards_repeated_keys_and_other_image_formats_lose_nothing():
    bitmap = io.BytesIO()
    Image.fromarray(IMAGES[23]).save(bitmap, "BMP")
    same_key = [(f"same{name[3:]}", content) for name, content in pairs(range(10, 23))]
    write(tar(pairs(range(10))) + tar([*same_key, ("z.BMP", bitmap.getvalue()), ("z.cls", b"2\n")]))
    assert np.array_equal(pixels(SHARDS)[..., 0], IMAGES)
    assert epoch(load_plain(SHARDS).train)[2].tolist() == LABELS.tolist()


def test_damaged_samples_are_named_and_can_be_skipped():
    members = dict(pairs())
    del members["k03.png"], members["k04.cls"]
    write(list((members | {"k05.png": b"\x89PNG"}).items()))
    refusal(SHARDS, "0.tar, sample k03 has cls, but no png", "0.tar, sample k05: not a JPEG")
    assert ids(load_plain(SKIP).train) == [0, 1, 2, *range(6, 24)]
    write(list((dict(pairs()) | {"k05.png": b"\x89PNG"}).items()))
    streamed = [*SHARDS, "loader.cache=off"]
    refusal(streamed, "sample k05", call=lambda overrides: ids(load_plain(overrides).train))


def test_a_cut_shard_is_named_and_the_others_are_kept(capsys):
    write(tar(pairs(range(12)))[: 2048 * 5 + 1024])
    write(pairs(range(12, 24)), "s/1.tar")
    write(gzip.compress(tar(pairs()))[:-30], "s/2.tgz")
    refusal(SHARDS, "0.tar is cut short at sample k05", "2.tgz is cut short")
    assert load_plain(SKIP).samples["train"] >= 17
    assert capsys.readouterr().err.count("0.tar is cut short") == 1


def test_what_is_no_sound_shard_is_refused_with_the_cause():
    write(sorted(pairs(), key=lambda member: member[0][::-1]))
    refusal(["dataset.path=s"], "not next to each other", "--sort=name")
    write(b"\xfd7zXZ" + bytes(600))
    refusal(SHARDS, "packed other than by gzip")
    write(b"a,b\n1,2\n")
    refusal(SHARDS, "is no tar file")
    write([])
    refusal(SHARDS, "holds no samples")
    write(tar(pairs())[: 2048 * 20] + bytes(2**21))
    refusal(SHARDS, "has only zeros from byte 40,960 on")
    write(pairs())
    refusal([*SHARDS, "dataset.max_record_bytes=100"], "k00.png has", "max_record_bytes=100")
    link = tarfile.TarInfo("z.png")
    link.type, link.linkname = tarfile.LNKTYPE, "k00.png"
    write(link.tobuf() + tar([("z.cls", b"1"), *pairs()]))
    refusal(SHARDS, "sample z: png is a link")


def described(at):
    about = {"label": "abc"[LABELS[at]], "age": at + 0.5, "tags": ["x", "y"][: at % 3]}
    about |= {"shop": {"name": at // 4}, "boxes": [{"x": 1}]}
    return {"png": IMAGES[at], "json": about, "txt": f"this is picture number {at}"}


def test_the_keys_of_json_are_fields():
    by_package(described)
    data = load_plain(SHARDS)
    assert names_of_fields(data) == [("png", "image"), ("label", "categories")]
    assert data.classes == ["a", "b", "c"]
    ages = epoch(load_plain([*SHARDS, "dataset.target=json.age"]).train)[2]
    assert ages.flatten().tolist() == [at + 0.5 for at in range(24)]
    tags = epoch(load_plain([*SHARDS, "dataset.target=tags"]).train)[2]
    assert tags[:3].tolist() == [[0, 0], [1, 0], [1, 1]]
    grouped = feedline.load([*SHARDS, "split.group=shop.name"])
    assert set(Counter(at // 4 for at in ids(grouped.val)).values()) == {4}
    assert ("txt", "text") in names_of_fields(feedline.load([*SHARDS, "dataset.text=auto"]))
    refusal([*SHARDS, "dataset.target=lable"], "Did you mean label?")


def test_a_type_that_changes_late_is_settled_from_all_samples(monkeypatch):
    monkeypatch.setattr("feedline.data.formats.records.tar.source._SAMPLES_LOOKED_AT", 4)
    by_package(lambda at: {"png": IMAGES[at], "json": {"y": at if at < 20 else at + 0.5}})
    assert epoch(load_plain(SHARDS).train)[2].flatten().tolist()[19:21] == [19, 20.5]


@pytest.mark.parametrize("suffix", ["seg.png", "mask.npy"])
def test_masks(suffix):
    by_package(lambda at: {"png": IMAGES[at], suffix: IMAGES[at] // 128})
    data = load_plain(["dataset.path=s"])
    assert data.spec.task == "segmentation"
    assert np.array_equal(epoch(data.train)[2], IMAGES // 128)


@pytest.mark.parametrize("suffix", ["npy", "npz", "pth"])
def test_arrays_keep_their_shape(suffix):
    signals = np.asfortranarray(IMAGES[:, :5].astype(np.float32))
    packed = {"npy": np.asfortranarray, "npz": lambda x: {"x": x}, "pth": torch.tensor}[suffix]
    by_package(lambda at: {suffix: packed(signals[at]), "target.npy": np.array([at, 0.5])})
    _, inputs, targets = epoch(load_plain(SHARDS).train)
    assert np.array_equal(inputs, signals)
    assert targets[7].tolist() == [7, 0.5]


class Trap:
    def __reduce__(self):
        return Path("sprung").touch, ()


def test_no_pickle_is_loaded(capsys):
    objects = io.BytesIO()
    np.save(objects, np.array([Trap()]), allow_pickle=True)
    traps = {"pyd": Trap(), "pkl": pickle.dumps(Trap()), "pth": Trap(), "npy": objects.getvalue()}
    by_package(lambda at: classified(at) | traps)
    data = load_plain(SHARDS)
    assert data.samples["train"] == 24
    assert "Not read: npy, pkl, pyd, pth. A pickle" in " ".join(data.source.facts.notes)
    refusal([*SHARDS, "dataset.target=pyd"], "is never loaded")
    refusal([*SHARDS, "dataset.drop=png"], "leaves no input", "is never loaded")
    assert not Path("sprung").exists()


def test_texts_train_and_predict_on_plain_lines():
    by_package(lambda at: {"txt": f"{['good', 'bad'][at % 2]} {at}", "cls": at % 2})
    result = feedline.train(["dataset.path=s", "trainer.max_epochs=1"])
    write(b"good 1\nbad 2\n", "new.txt")
    assert (len(result.predict("new.txt")), len(result.predict("s"))) == (2, 24)


def test_predictions_carry_the_keys(cli):
    write(pairs(range(12)), "s/a.tar")
    write(pairs(range(12, 24)), "s/b.tar")
    keys = [f"k{at:02}" for at in range(24)]
    run = ["dataset.path=s/{a,b}.tar", "model=mlp", "trainer.max_epochs=1", "hydra.run.dir=run"]
    feedline.train(run)
    for row in rows_of("run/val_predictions.csv"):
        assert row["target"] == str(LABELS[keys.index(row["id"])])
    write("\n".join(["id,label", *(f"{key},0" for key in keys[::-1])]).encode(), "like.csv")
    assert cli("predict", "run=run", "input=s/{a,b}.tar", "output=p.csv")[0] == 0
    assert cli("predict", "run=run", "input=s", "like=like.csv", "output=l.csv")[0] == 0
    predicted = [(row["id"], row["prediction"]) for row in rows_of("p.csv")]
    assert [key for key, _ in predicted] == keys
    assert [tuple(row.values()) for row in rows_of("l.csv")] == predicted[::-1]
    write_folder(Path("photos"), "012", 24)
    assert cli("predict", "run=run", "input=photos", "output=f.csv")[0] == 0
    assert [row["prediction"] for row in rows_of("f.csv")] == [label for _, label in predicted]


def test_keys_that_begin_anew_in_each_shard_get_its_name():
    write(pairs(), "s/a.tar")
    write(pairs(), "s/b.tar")
    assert load_plain(SHARDS).keys(np.array([1, 25])) == [["a.tar/k01"], ["b.tar/k01"]]


def named(*patterns, content=b"x"):
    return [(pattern.format(at, at % 2), content) for at in range(9) for pattern in patterns]


PACKED_FOLDERS = {
    "classes": named("d/c{1}/{0}.jpg"),
    "captions": named("d/c{1}/{0}.jpg", "d/c{1}/{0}.txt"),
    "images": named("{0}.jpg"),
    "CIFAR": named("cifar/data_batch_{0}.bin") + named("cifar/batches.meta.txt")[:1],
    "MNIST": named("t{0}-images-idx3-ubyte.gz", "t{0}-labels-idx1-ubyte"),
    "tables": named("{0}.csv", "{0}.json"),
    "parts": [(f"{part}.{end}", b"x") for part in ("test", "train") for end in ("json", "txt")],
    "VOC": named("{0}.jpg", "{0}.xml"),
    "YOLO": named("{0}.jpg", "{0}.txt", content=b"0 0.5 0.5 0.1 0.1\n"),
    "YOLO folders": named("images/{0}.jpg", "labels/{0}.txt"),
    "COCO": [("_annotations.coco.json", b"{}"), *named("{0}_jpg.rf.abc.jpg")],
    "masks": named("images/{0}.jpg", "masks/{0}.png"),
}


@pytest.mark.parametrize("case", PACKED_FOLDERS)
def test_a_packed_folder_is_no_shard(case):
    assert not holds_shards(write(PACKED_FOLDERS[case]))


@pytest.mark.parametrize("suffixes", ["jpg cls", "jpg txt", "jpg json", "jpg seg.png", "txt cls"])
def test_a_lone_shard_is_one(suffixes):
    content = json.dumps({"label": 1}).encode()
    path = write(named(*(f"{{0}}.{end}" for end in suffixes.split()), content=content))
    assert recognition.format_override([f"dataset.path={path}"], compose) == ["dataset=webdataset"]


def sorted_by_class(shards=5, size=41):
    for number in range(shards):
        positions = range(number * size, (number + 1) * size)
        members = [
            member
            for at in positions
            for member in ((f"{at}.png", png(IMAGES[at % 24])), (f"{at}.cls", b"%d" % number))
        ]
        write(members, f"s/{number}.tar")


@pytest.mark.parametrize("no_store", ["loader.cache=off", "loader.cache_limit=0.000001"])
def test_a_stream_of_sorted_shards_is_mixed(no_store, small_shards, monkeypatch):
    monkeypatch.setattr("feedline.data.formats.records.tar.source._CHUNK_BYTES", 500)
    sorted_by_class()
    data = feedline.load([*SHARDS, no_store, "split.val=0"])
    assert data.access.plan.is_streamed
    assert data.access.plan.window < 60
    order, _, targets = epoch(data.train)
    assert sorted(order) == list(range(205))
    assert order != ids(data.train, 1)
    assert all(len(set(batch.tolist())) == 5 for batch in targets.split(41))


def test_a_stream_resumes_exactly(small_shards):
    sorted_by_class()
    run = [*SHARDS, "loader.cache=off", "model=mlp", "trainer.max_epochs=2", "loader.batch_size=32"]
    whole = checkpoint(feedline.train(run).folder)["model"]
    train_until(run, 8)
    feedline.train(["resume=run"])
    assert all(
        torch.equal(whole[name], value) for name, value in checkpoint("run")["model"].items()
    )


RANK = """
import json, os, feedline
from feedline.data.sampling import order
from feedline.training.step import TrainingStep

order.STREAM_WINDOW_BYTES = 12_000
seen, take_step = [], TrainingStep.__call__

def watched(self, batches, *arguments, **keywords):
    seen.extend(at for batch in batches for at in batch.ids[: batch.share].tolist())
    return take_step(self, batches, *arguments, **keywords)

TrainingStep.__call__ = watched
data = ["dataset.path=s/{0..4}.tar", "loader.cache=off", "loader.num_workers=0", "split.val=0"]
run = ["model=mlp", "loader.batch_size=12", "trainer.device=cpu", "trainer.max_epochs=1"]
feedline.train([*data, *run])
json.dump(seen, open(f"rank{os.environ['RANK']}.json", "w"))
"""


def test_three_ranks_share_five_shards_and_see_each_sample_once():
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    sorted_by_class()
    Path("rank.py").write_text(RANK)
    torchrun = [
        "-m",
        "torch.distributed.run",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    subprocess.run([sys.executable, *torchrun, "--nproc-per-node=3", "rank.py"], check=True)
    seen = [json.loads(Path(f"rank{rank}.json").read_text()) for rank in range(3)]
    assert list(map(len, seen)) == [69, 68, 68]
    assert sorted(at for of_rank in seen for at in of_rank) == list(range(205))
