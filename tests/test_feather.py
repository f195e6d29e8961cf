"""Feather and Arrow files, in each of their forms, give what Parquet gives."""

import json
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from helpers import epoch, input_names, labelled_images, load_plain, parcels, pixels, refusal
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import feather

import feedline
from benchmarks.formats import png
from feedline.config.compose import compose
from feedline.data.formats import open_table
from feedline.data.formats.tables.table_file import unparsed_cells
from feedline.data.formats.tables.typed import arrow_table

FRAME = parcels(
    grade=pd.Categorical([1, 2, 3] * 20),
    colour=["red", None, "blue"],
    day=pd.date_range("2024-01-01", periods=60),
)
FORMS = st.tuples(
    st.sampled_from([pa.ipc.new_file, pa.ipc.new_stream]), st.sampled_from([None, "lz4", "zstd"])
)


def write(path, table, new=pa.ipc.new_file, compression=None, rows=None):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with new(path, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write_table(table, rows)


def all_cells(path):
    table = open_table(Path(path), compose(["dataset=feather"]).config.dataset)
    return list(unparsed_cells(table, table.names))


def assert_like_parquet(overrides, frame=FRAME):
    frame.to_parquet("t.parquet")
    expected, data = load_plain(["dataset.path=t.parquet"]), load_plain(overrides)
    assert (input_names(data), data.classes) == (input_names(expected), expected.classes)
    torch.testing.assert_close(epoch(data.train), epoch(expected.train), equal_nan=True)


@pytest.mark.parametrize("new", [pa.ipc.new_file, pa.ipc.new_stream])
@pytest.mark.parametrize("compression", [None, "zstd"])
def test_files_and_streams_are_recognised(new, compression, capsys):
    write("t.bin", pa.Table.from_pandas(FRAME), new, compression, rows=7)
    assert_like_parquet(["dataset.path=t.bin"])
    assert "as dataset=feather" in capsys.readouterr().out


@pytest.mark.filterwarnings("ignore:.*[Ff]eather")
def test_version_1():
    frame = FRAME.drop(columns="grade")
    feather.write_feather(frame, "t.feather", version=1)
    assert_like_parquet(["dataset.path=t.feather"], frame)
    Path("t.feather").write_bytes(b"FEA1" + b"\x7f" * 60 + b"\x20\0\0\0FEA1")
    refusal(["dataset.path=t.feather"], "damaged Feather file")


@pytest.mark.parametrize("name", [None, "shelf"])
def test_a_pandas_index(name):
    frame = FRAME.set_axis(pd.Index([5, 3, 9] * 20, name=name))
    write("t.feather", pa.Table.from_pandas(frame))
    assert_like_parquet(["dataset=feather", "dataset.path=t.feather"], frame)


def test_folders_and_globs_of_shards():
    for number in range(3):
        write(f"d/part-{number}.feather", pa.Table.from_pandas(FRAME[20 * number :][:20]))
    assert_like_parquet(["dataset.path=d"])
    assert_like_parquet(["dataset.path=d/part-*"])
    FRAME[:30].to_csv("d/t.csv", index=False)
    assert load_plain(["dataset.path=d"]).samples["train"] == 30
    assert_like_parquet(["dataset=feather", "dataset.path=d"])


def test_what_hugging_face_saves():
    images, labels = labelled_images()
    features = {"label": {"_type": "ClassLabel", "names": ["ant", "bee", "cat"]}}
    table = pa.table(
        {"image": [{"bytes": png(image), "path": None} for image in images], "label": labels},
        metadata={"huggingface": json.dumps({"info": {"features": features}})},
    )
    for part, rows in (("train", table), ("test", table[:6])):
        for name in ("data-00000-of-00001", "cache-0123456789abcdef"):
            write(f"d/{part}/{name}.arrow", rows, pa.ipc.new_stream, rows=4)
        Path("d", part, "state.json").write_text('{"_data_files": [{"filename": "x"}]}')
        Path("d", part, "dataset_info.json").write_text(json.dumps({"features": features}))
    Path("d/dataset_dict.json").write_text('{"splits": ["train", "test"]}')
    data = feedline.load(["dataset.path=d"])
    assert (data.classes, data.samples["test"]) == (["ant", "bee", "cat"], 6)
    assert np.array_equal(pixels(["dataset.path=d/train"])[..., 0], images)


@given(FORMS, st.lists(st.integers(0, 12), max_size=8), st.integers(1, 9), st.booleans())
def test_each_row_once_whatever_the_batches(form, sizes, piece_rows, has_dictionary):
    words = pa.array(map(str, range(sum(sizes))), pa.string())
    batch = pa.record_batch({"word": words.dictionary_encode() if has_dictionary else words})
    new, compression = form
    with new("t", batch.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        for number, size in enumerate(sizes):
            writer.write_batch(batch.slice(sum(sizes[:number]), size))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(arrow_table.ArrowTable, "_rows_in_a_piece", piece_rows)
        pieces = all_cells("t")
    assert [word for cells in pieces for word in cells.columns["word"]] == list(words)
    assert [row for cells in pieces for row in cells.row_numbers] == [*range(1, len(words) + 1)]
    assert all(cells.count <= piece_rows for cells in pieces)


def test_a_stream_whose_dictionary_is_replaced():
    words = [pa.array(some).dictionary_encode() for some in (["a", "b"], ["c", "a"])]
    write("t", pa.table({"word": pa.chunked_array(words)}), pa.ipc.new_stream)
    assert all_cells("t")[0].columns["word"].to_pylist() == ["a", "b", "c", "a"]


@given(FORMS, st.integers(8, 10**6), st.integers(1, 255))
def test_a_changed_byte_gives_the_rows_or_a_message(form, place, change):
    write("t", pa.table({"word": ["a", "bb", None] * 9, "list": [[1.0, 2.0]] * 27}), *form)
    content = bytearray(Path("t").read_bytes())
    content[place % len(content)] ^= change
    Path("changed").write_bytes(content)
    with suppress(feedline.FeedlineError):
        assert sum(cells.count for cells in all_cells("changed")) in (0, 27)


@pytest.mark.parametrize("new", [pa.ipc.new_file, pa.ipc.new_stream])
def test_a_cut_file_and_one_that_unpacks_too_far(new):
    write("t.arrow", pa.Table.from_pandas(FRAME), new)
    Path("cut.arrow").write_bytes(Path("t.arrow").read_bytes()[:-300])
    refusal(["dataset.path=cut.arrow"], "damaged Feather file")
    write("t.arrow", pa.table({"x": np.zeros(10**6), "y": np.zeros(10**6)}), new, "zstd")
    refusal(["dataset.path=t.arrow", "dataset.max_record_bytes=1000000"], "unpacks to more than")
