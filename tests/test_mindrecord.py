"""`dataset=mindrecord`: the layout against MindSpore's own files, sets of shards, and fields."""

import hashlib
import json
import shutil
import sqlite3
import struct
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pytest
from helpers import epoch, ids, labelled_images, load_plain, parcels, pixels, refusal, write_file
from hypothesis import given
from hypothesis import strategies as st

import feedline
from benchmarks.formats import png
from feedline.data.formats.records.mind.blocks import blocks, read_block
from feedline.data.formats.records.mind.header import read_header
from feedline.data.formats.records.mind.values import ScalarParser, parse_blobs
from feedline.data.formats.records.mind.writer import write_mindrecord

MIND = "dataset=mindrecord"
QUICK = ["loader.num_workers=0", "trainer.max_epochs=4"]


def write(path, rows, **options):
    return write_mindrecord(Path(path), rows, **{"page_bytes": 2**12} | options)


def vectors(count=12, start=0):
    numbers = range(start, start + count)
    return [{"x": np.full(3, number, np.float32), "label": number % 2} for number in numbers]


def read(path):
    header = read_header(Path(path))
    scalars = ScalarParser(header.schema)
    return [
        scalars.parse(raw, place) | parse_blobs(blob, header, place)
        for block in blocks(header, 2**20)
        for place, raw, blob in read_block(block)
    ]


def numbers_in(path, *overrides):
    """The numbers of the `vectors` in each part."""
    data = load_plain([MIND, f"dataset.path={path}", *overrides])
    loaders = {part: getattr(data, part) for part, count in data.samples.items() if count}
    return {part: epoch(loader)[1][:, 0].int().tolist() for part, loader in loaders.items()}


def edit_header(path, **changes):
    content = Path(path).read_bytes()
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    text = json.dumps(header | changes).encode()
    start = (struct.pack("<Q", len(text)) + text).ljust(header["header_size"], b"\0")
    Path(path).write_bytes(start + content[len(start) :])


def overwrite(path, offset, content):
    with Path(path).open("r+b") as file:
        file.seek(offset)
        file.write(content)


def test_every_real_record_lies_where_the_index_says(public, monkeypatch):
    monkeypatch.setattr("feedline.data.formats.records.mind.blocks.SHARD_BYTES", 5000)
    indexes = sorted((public / "mindrecord").glob("*/*.db"))
    assert len(indexes) == 8
    for index in indexes:
        content = index.with_suffix("").read_bytes()
        sizes = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        header = read_header(index.with_suffix(""))
        found = [record for block in blocks(header, 2**20) for record in read_block(block)]
        with closing(sqlite3.connect(f"{index.as_uri()}?immutable=1", uri=True)) as database:
            for side, kind, fields in (
                (1, "RAW", header.schema.scalar_fields),
                (2, "BLOB", header.schema.blob_fields),
            ):
                page = f"{sizes['header_size']} + PAGE_ID_{kind} * {sizes['page_size']}"
                runs = database.execute(
                    f"SELECT {page} + PAGE_OFFSET_{kind} + 8, {page} + PAGE_OFFSET_{kind}_END "
                    "FROM INDEXES ORDER BY ROW_ID"
                )
                expected = [content[start:stop] if fields else b"" for start, stop in runs]
                assert [record[side] for record in found] == expected


def test_real_files_have_the_values_that_were_written(public):
    folder = public / "mindrecord"
    rows = read(folder / "v3/alltypes.mindrecord0") + read(folder / "v3/alltypes.mindrecord1")
    integers = [0, -1, 127, 128, -129, 40000, -(2**31), 2**40]
    assert sorted(row["i"] for row in rows) == list(range(600))
    for row in rows:
        n = row["i"]
        assert (row["f"], row["s"], len(row["b"])) == (n / 3, "句" * (n % 5), 1 + n % 90)
        assert row["ids"].tolist() == integers[: 1 + n % 8]
    lone = [row["ids"].tolist() for row in read(folder / "v3/oneblob.mindrecord")]
    assert lone == [list(range(0, 99 * n, 99)) for n in range(1, 30)]
    old = read(folder / "v2/aclImdb.mindrecord1")[0]
    assert (old["array_b"][-1], old["array_c"]) == (2**63 - 1, b"nlp data")


def test_the_writer_encodes_records_as_mindspore_does(public):
    real = read_header(public / "mindrecord/v3/alltypes.mindrecord0")
    ours = read_header(write("copy", read(real.path))[0])
    real_blobs, our_blobs = (
        [blob for block in blocks(header, 2**20) for _, _, blob in read_block(block)]
        for header in (real, ours)
    )
    assert our_blobs == real_blobs


def test_real_files_train_by_their_path(public):
    shard = public / "mindrecord/v2/aclImdb.mindrecord2"
    run = feedline.load_run(feedline.train([f"dataset.path={shard}", *QUICK]).folder)
    assert len(run.predict(shard)) == 16
    sms = public / "mindrecord/v3/scalars.mindrecord"
    result = feedline.train([f"dataset.path={sms}", *QUICK])
    assert result.metrics["val_auc"] > 0.95
    write_file("new.txt", "WINNER! Claim your free prize, txt 87121 now\nok see you at home\n")
    assert feedline.load_run(result.folder).predict("new.txt")["prediction"].tolist() == ["1", "0"]


@given(
    st.lists(
        st.fixed_dictionaries(
            {
                "ids": st.lists(st.integers(-(2**63), 2**63 - 1), max_size=9),
                "text": st.text(max_size=20),
                "bytes": st.binary(max_size=40),
            }
        ),
        min_size=1,
        max_size=20,
    ),
    st.integers(1, 3),
    st.sampled_from([("ids",), ("text",), ("bytes", "ids"), ("bytes", "ids", "text")]),
)
def test_rows_come_back_from_any_pages_and_shards(rows, shards, names):
    written = [row | {"ids": np.array(row["ids"], np.int64)} for row in rows]
    written = [{name: row[name] for name in names} for row in written]
    paths = write("set", written, shards=shards, page_bytes=200)
    np.testing.assert_equal([row for path in paths for row in read(path)], written)


@given(st.data())
def test_a_changed_byte_gives_rows_or_a_message(data):
    rows = [{"ids": np.arange(n) * 99, "b": b"ab", "s": "text", "n": n} for n in range(4)]
    (path,) = write("file", rows, page_bytes=256)
    content = path.read_bytes()
    used = [offset for offset, byte in enumerate(content) if byte]
    overwrite(path, data.draw(st.sampled_from(used)), data.draw(st.binary(min_size=1, max_size=2)))
    with suppress(feedline.FeedlineError):
        assert len(read(path)) == len(rows)


def test_one_shard_stands_for_its_set_however_it_is_named(capsys):
    paths = write("a/set.mindrecord", vectors(), shards=3)
    everything = {"train": list(range(12))}
    assert numbers_in(paths[1]) == everything
    assert "stands for 3 shards" in capsys.readouterr().out
    assert numbers_in("'a/set.mindrecord[12]'") == {"train": list(range(4, 12))}
    divided = numbers_in(paths[0], f"dataset.val_path={paths[2]}")
    assert divided == {"train": list(range(8)), "val": list(range(8, 12))}
    for names in (["other0", "other1", "other2"], ["c.bin", "b.bin", "a.bin"]):
        paths = [path.rename(f"a/{name}") for path, name in zip(paths, names, strict=True)]
        assert numbers_in(paths[1]) == everything
    assert feedline.load(["dataset.path=a", "split.val=0"]).samples["train"] == 12


def test_a_missing_shard_is_named():
    write("d/train/set.mindrecord", vectors(), shards=3)[1].unlink()
    write("d/val/set.mindrecord", vectors(), shards=3)
    for path in ("d/train/set.mindrecord0", "d/train", "d"):
        refusal([f"dataset.path={path}"], "cannot be found: set.mindrecord1")


def test_a_shard_may_be_moved_into_another_part():
    paths = write("d/train/set.mindrecord", vectors(), shards=3)
    Path("d/val").mkdir()
    shutil.move(paths[2], "d/val")
    assert numbers_in("d") == {"train": list(range(8)), "val": list(range(8, 12))}


@pytest.mark.parametrize(
    ("train", "held_out", "part"),
    [
        ("cifar.mindrecord", "cifar.mindrecord_test", "test"),
        ("mnist_train.mindrecord", "mnist_test.mindrecord", "test"),
        ("VOC_train", "VOC_val", "val"),
    ],
)
def test_names_give_the_parts(train, held_out, part):
    paths = write(f"d/{train}", vectors(8), shards=2) + write(
        f"d/{held_out}", vectors(4, 8), shards=2
    )
    for path in paths:
        write_file(f"{path}.db", "SQLite format 3")
    write_file("d/weight.txt", "0.5 0.25")
    expected = {"train": list(range(8)), part: list(range(8, 12))}
    assert numbers_in("d") == expected
    assert numbers_in("d", f"dataset.{part}_path={paths[2]}") == expected


def test_a_folder_that_another_format_reads_stays_with_it():
    write("d/t.mindrecord", vectors())
    parcels().to_csv("d/t.csv", index=False)
    assert feedline.load(["dataset.path=d"]).config.dataset.format == "csv"
    refusal(["dataset=csv", "dataset.path=d/t.mindrecord"], "dataset=mindrecord")


def test_an_appended_hash_and_an_empty_shard_change_nothing():
    for path in write("d/set.mindrecord", vectors(2), shards=3):
        content = path.read_bytes()
        path.write_bytes(content + hashlib.sha256(content).digest() + b"\0\0\0\x20HASH")
    assert numbers_in("d") == {"train": [0, 1]}


def _schema(columns, blob_fields=()):
    return [{"blob_fields": blob_fields, "desc": "", "schema": columns}]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"version": "1.0"}, "is of version 1.0"),
        ({"schema": _schema({"type": "object", "properties": {}})}, "obsolete schema"),
        ({"schema": _schema({"label": {"type": "number"}})}, "schema.label.type is number"),
        ({"schema": _schema({"x": {"type": "bytes"}})}, "obsolete schema"),
        ({"page_size": 1}, "pages overlap"),
        ({"shard_id": "first"}, "shard_id is first"),
    ],
)
def test_a_header_that_is_not_understood_is_refused(changes, expected):
    edit_header(write("f.mindrecord", vectors())[0], **changes)
    refusal(["dataset.path=f.mindrecord"], "f.mindrecord", expected)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda content: content[:-1], "is cut short"),
        (lambda content: content[:100], "is cut short"),
        (lambda content: b"", "has only 0 bytes"),
        (lambda content: bytes(2**14) + content[2**14 :], "commit()"),
        (lambda content: np.random.default_rng(0).bytes(999) + b"AES-GCMENCRYPT", "is encrypted"),
    ],
)
def test_a_file_that_is_not_whole_is_refused(change, expected):
    paths = write("d/f.mindrecord", vectors(), shards=2)
    paths[1].write_bytes(change(paths[1].read_bytes()))
    for path in (*paths, "d"):
        refusal([f"dataset.path={path}"], "f.mindrecord1", expected)


@pytest.mark.parametrize("is_table", [False, True])
def test_a_damaged_record_can_be_skipped_but_not_a_wrong_length(is_table):
    rows = [row | {"x": float(row["x"][0])} if is_table else row for row in vectors()]
    (path,) = write("f.mindrecord", rows)
    start = read_header(path).raw_pages[0].start
    overwrite(path, start + 8, b"\xc1")
    overrides = [MIND, f"dataset.path={path}"]
    refusal(overrides, "f.mindrecord, record 1 at byte")
    skipping = [*overrides, "dataset.on_error=skip", "dataset.max_skipped=0.5"]
    assert ids(load_plain(skipping).train) == list(range(1, 12))
    refusal([*skipping, "dataset.max_record_bytes=5"], "dataset.max_record_bytes=5")
    overwrite(path, start, struct.pack("<Q", 2**60))
    refusal(skipping, "no later record can be found")


def test_sets_with_other_fields_are_not_mixed():
    write("d/a.mindrecord", vectors())
    write("d/b.mindrecord", [{"x": 1.5, "label": 0}])
    refusal(["dataset.path=d"], "differ in the fields x")


@pytest.mark.parametrize(
    ("image", "target", "others"),
    [
        ("image", "label", lambda n: {"file_name": f"n01/{n}.JPEG"}),
        ("data", "label", lambda n: {"id": n}),
        ("data", "fine_label", lambda n: {"id": n, "coarse_label": 0}),
        ("image_encoded", "image_class_label", lambda n: {"image_object_class_label": 7}),
    ],
)
def test_the_converters_images_and_labels(image, target, others):
    images, labels = labelled_images(12)
    rows = [{image: png(images[n]), target: int(labels[n]), **others(n)} for n in range(12)]
    write("f.mindrecord", rows)
    assert np.array_equal(pixels(["dataset.path=f.mindrecord"])[..., 0], images)
    assert epoch(load_plain(["dataset.path=f.mindrecord"]).train)[2].tolist() == labels.tolist()


def test_images_without_a_label_or_with_boxes_say_so():
    image = png(labelled_images(1)[0][0])
    write("a.mindrecord", [{"age": 3, "image": image}])
    refusal(["dataset.path=a.mindrecord"], "dataset.target")
    write("b.mindrecord", [{"annotation": np.ones((2, 5), np.int32), "image": image}])
    refusal(["dataset.path=b.mindrecord"], "looks like boxes")


@pytest.mark.parametrize("cache", ["auto", "off"])
@pytest.mark.parametrize(
    "row",
    [
        lambda image, mask: {"data": png(image), "label": png(mask), "file_name": "a.png"},
        lambda image, mask: {"image": png(image), "annotation": mask.astype(np.int32)},
        lambda image, mask: {"image": image[None].astype(np.int32), "mask": mask.astype(np.int64)},
    ],
)
def test_masks(row, cache):
    images, _ = labelled_images(12)
    (path,) = write("f.mindrecord", [row(image, image // 128) for image in images])
    schema = read_header(path).schema.model_dump(by_alias=True)
    if schema["schema"].get("mask"):
        schema["schema"]["image"]["shape"] = [1, 12, 12]
        edit_header(path, schema=[schema])
    order, _, masks = epoch(load_plain([f"dataset.path={path}", f"loader.cache={cache}"]).train)
    assert np.array_equal(masks, images[order] // 128)


def test_a_run_on_masks_predicts_records_and_plain_images():
    images, _ = labelled_images(12, side=16)
    write("f.mindrecord", [{"data": png(image), "label": png(image // 128)} for image in images])
    result = feedline.train(["dataset.path=f.mindrecord", "trainer.max_steps=1", QUICK[0]])
    run = feedline.load_run(result.folder)
    Path("a.png").write_bytes(png(images[0]))
    assert (len(run.predict("f.mindrecord")), len(run.predict("a.png"))) == (12, 1)
    assert run.evaluate("f.mindrecord")["samples"] == 12


def test_scalars_give_what_the_csv_gives():
    frame = parcels(colour=["red", "green", "blue"], rooms=[1, 2, 3, 4], depth=[0.5, np.nan])
    frame.to_csv("t.csv", index=False)
    (path,) = write("t.mindrecord", frame.to_dict("records"), page_bytes=1024)
    edit_header(path, index_fields=[{"index_field": name, "schema_id": 0} for name in frame])
    ours, expected = (
        epoch(load_plain([f"dataset.path={name}", "dataset.categorical=rooms"]).train)
        for name in (path, "t.csv")
    )
    assert ours[1].allclose(expected[1], atol=1e-5) and ours[2].equal(expected[2])
    run = feedline.load_run(feedline.train([f"dataset.path={path}", "model=mlp", *QUICK]).folder)
    assert run.predict(path)["prediction"].equals(run.predict("t.csv")["prediction"])


def test_a_table_whose_order_is_lost_finds_its_label_or_warns(capsys):
    write("a.mindrecord", parcels().rename(columns={"kind": "label"}).to_dict("records"))
    assert feedline.load(["dataset.path=a.mindrecord"]).classes == ["big", "small"]
    write("b.mindrecord", parcels().to_dict("records"))
    feedline.load(["dataset.path=b.mindrecord"])
    assert capsys.readouterr().err.count("alphabetical order") == 1


def sentences(count):
    """The id 1 or 2, anywhere among others, tells the class."""
    random = np.random.default_rng(0)
    for number in range(count):
        others = random.integers(300, 330, random.integers(1, 9))
        yield random.permutation([1 + number % 2, *others]).astype(np.int32), number % 2


def test_tokens_of_varying_length_train_and_predict():
    rows = [{"feature": tokens, "label": label} for tokens, label in sentences(120)]
    write("f.mindrecord", rows)
    result = feedline.train([MIND, "dataset.path=f.mindrecord", *QUICK])
    assert result.metrics["val_accuracy"] > 0.9
    # One record of one id looks like a plain number, but is read as in training.
    write("new.mindrecord", [{"feature": np.array([2], np.int32)}])
    assert feedline.load_run(result.folder).predict("new.mindrecord")["prediction"].tolist() == [
        "1"
    ]
    for override in ("dataset.text=[]", "loader.collate_fn=feedline:pad_collate"):
        batch = next(iter(load_plain([MIND, "dataset.path=f.mindrecord", override]).train))[0]
        padded = batch[0] if isinstance(batch, tuple) else batch
        assert np.trim_zeros(padded[0].numpy()).tolist() == rows[0]["feature"].tolist()


def test_padded_ids_are_a_text_where_the_path_decides():
    rows = []
    for tokens, label in sentences(20):
        padded = np.pad(tokens, (0, 12 - len(tokens)))
        others = {"input_mask": padded.clip(0, 1), "segment_ids": 0 * padded}
        rows.append({"input_ids": padded, "label_ids": np.array([label]), **others})
    write("f.mindrecord", rows)
    for overrides, kinds in (([], ["text"]), ([MIND], ["array"] * 3)):
        data = feedline.load(["dataset.path=f.mindrecord", *overrides])
        assert ([spec.kind for spec in data.spec.inputs], data.classes) == (kinds, ["0", "1"])


def test_other_sequences_are_padded_and_new_ones_cut(caplog):
    random = np.random.default_rng(0)
    signals = [random.normal(3 * (n % 2), 1, (2 + n % 5, 2)).astype(np.float32) for n in range(200)]
    write("f.mindrecord", [{"signal": signal, "label": n % 2} for n, signal in enumerate(signals)])
    inputs = epoch(load_plain(["dataset.path=f.mindrecord"]).train)[1]
    assert np.array_equal(inputs[1], np.pad(signals[1], [(0, 3), (0, 0)]))
    result = feedline.train(["dataset.path=f.mindrecord", *QUICK])
    assert result.metrics["val_accuracy"] > 0.9
    run, long = feedline.load_run(result.folder), np.full((9, 2), 3, np.float32)
    write("new.mindrecord", [{"signal": long}])
    assert run.predict("new.mindrecord", [QUICK[0]])["prediction"].tolist() == ["1"]
    assert "It is cut to (6, 2)" in caplog.text
    assert run.predict([long, 0 * long[:4]])["prediction"].tolist() == ["1", "0"]


def test_the_built_in_sample_has_four_shapes():
    data = feedline.load([MIND, "dataset.limit=40"])
    assert data.classes == ["circle", "cross", "square", "triangle"]
