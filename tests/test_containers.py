"""A table is the same table in any container, and between training and prediction."""

import datetime
import gzip
import io
import json
import uuid
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from helpers import epoch, input_names, load_plain, parcels, refusal, text_table
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import feedline
from feedline.config.compose import compose
from feedline.data.formats import open_table

PARQUET = ["dataset=parquet", "dataset.path=t.parquet"]
JSON = ["dataset=json", "dataset.path=t.json"]
VERSION_1 = "dataset.reading_version=1"
ROWS = np.arange(60)


def content(overrides, **objects):
    data = load_plain(overrides, **objects)
    _, inputs, targets = epoch(data.train)
    return input_names(data), data.classes, inputs.numpy().round(4).tolist(), targets.tolist()


def trained(overrides, **objects):
    result = feedline.train([*overrides, "trainer.max_steps=2", "model=mlp"], **objects)
    return feedline.load_run(result.folder)


PLAIN_TYPES = {
    "whole numbers with a gap": pd.array([3, None, 7] * 20, "Int64"),
    "booleans": [True, False, False],
    "dates": pd.date_range("2024-01-30", periods=60),
    "time zones": pd.date_range("2024-01-30", periods=60, freq="7h", tz="Asia/Tokyo"),
    "periods": pd.period_range("2020-01", periods=60, freq="M"),
    "times of day": [datetime.time(6, 45), datetime.time(23, 5, 30), datetime.time(0)],
    "durations": pd.to_timedelta(ROWS * 5, unit="h"),
    "decimals": [Decimal("1.50"), Decimal("2.25")],
    "float16": (ROWS / 4).astype(np.float16),
    "categories": pd.Categorical(["x", "y", None] * 20),
    "arrow strings": pd.array(["x", "y"] * 30, pd.ArrowDtype(pa.string())),
}


@pytest.mark.parametrize("dtype", PLAIN_TYPES)
def test_a_column_is_the_same_in_a_frame_a_csv_and_parquet(dtype):
    frame = parcels(extra=PLAIN_TYPES[dtype])
    frame.to_parquet("t.parquet")
    expected = content(text_table(frame.to_csv(index=False)))
    assert any(name.startswith("extra") for name in expected[0])
    assert content([], dataset=frame) == expected
    assert content(PARQUET) == expected


def test_times_of_day_are_hours_on_a_circle():
    overrides = text_table(
        parcels(at=["12:00 AM", "6:00", "12:00 pm", "6:00 PM"]).to_csv(index=False)
    )
    names, _, inputs, _ = content(overrides)
    assert names[2:] == ["at (hours)", "at (day sin)", "at (day cos)"]
    assert np.array(inputs)[:4, 2] * np.std([0, 6, 12, 18]) + 9 == pytest.approx(
        [0, 6, 12, 18], abs=1e-2
    )
    assert input_names(load_plain([*overrides, VERSION_1])) == ["size", "weight", "at"]


@pytest.mark.parametrize(
    ("column", "names"),
    [
        (pd.arrays.SparseArray(ROWS % 3 // 2), ["extra"]),
        (pd.cut(ROWS, 3), ["extra"]),
        ([b"yes", b"no"], ["extra"]),
        ([1j, 2j], ["extra"]),
        (ROWS.astype(">f8") % 7, ["extra"]),
        ([1, "two", 3.5, None], ["extra"]),
        ([[1, "a"], {"b": 2}], []),
    ],
)
def test_types_that_only_pandas_has(column, names):
    assert input_names(load_plain([], dataset=parcels(extra=column))) == ["size", "weight", *names]


@pytest.mark.parametrize(
    ("column", "names"),
    [
        (pa.array([uuid.UUID(int=row * 999).bytes for row in range(60)], pa.uuid()), []),
        (pa.FixedShapeTensorArray.from_numpy_ndarray(np.eye(60, 2)), ["extra.0", "extra.1"]),
        (pa.array(pd.interval_range(100, 160).array), ["extra.left", "extra.right"]),
        (pa.array([[("a", 1)]] * 60, pa.map_(pa.string(), pa.int8())), []),
        (pa.array([[[1.5]]] * 60), []),
        (pa.array([list(range(row % 4)) for row in range(60)]), []),
        (pa.array(["a", "b"] * 30, pa.string_view()), ["extra"]),
        (pa.nulls(60), ["extra"]),
    ],
)
def test_types_that_only_arrow_has(column, names):
    table = pa.table(dict(parcels())).add_column(2, "extra", column)
    pq.write_table(table, "t.parquet")
    assert content(PARQUET)[0] == ["size", "weight", *names]
    assert content([], dataset=table) == content(PARQUET)


def test_lists_and_structs_are_columns_but_not_the_default_target():
    frame = parcels()
    frame["vector"] = [None if row == 5 else [row / 2, -row / 4] for row in range(60)]
    frame["about"] = [{"shop": "ab"[row % 2], "box": {"side": row % 7}} for row in range(60)]
    frame.to_parquet("t.parquet")
    expected = content([], dataset=frame)
    assert expected[0] == ["size", "weight", "vector.0", "vector.1", "about.box.side", "about.shop"]
    assert expected[1] == ["big", "small"]
    assert content(PARQUET) == expected
    frame.to_json("t.json", orient="records")
    assert content([*JSON, "dataset.target=kind"]) == expected
    assert content([*PARQUET, "dataset.drop=[vector,about]"])[0] == ["size", "weight"]
    assert content([*PARQUET, VERSION_1])[0] == ["size", "weight"]
    assert load_plain([*PARQUET, "dataset.target=vector"]).spec.columns == ("vector.0", "vector.1")


def test_a_list_of_another_length_is_refused():
    frame = parcels(rows=99, vector=[[1.5, 2.5]] * 98 + [[1.5]])
    frame.to_parquet("t.parquet")
    refusal(PARQUET, "have 2 numbers, but a later one has 1", "dataset.drop=vector")


def test_a_list_of_labels_is_a_multilabel_target():
    frame = parcels(kind=[["sea"], ["sea", "sky"]]).rename(columns={"kind": "labels"})
    frame.to_parquet("t.parquet")
    frame.to_json("t.json", orient="records", lines=True)
    expected = content([], dataset=frame)
    assert (expected[1], expected[3][:2]) == (["sea", "sky"], [[1, 0], [1, 1]])
    assert content(PARQUET) == content(JSON) == expected


def test_a_category_of_numbers_stays_one():
    frame = parcels(shop=[3, 17, 40]).astype({"shop": "category"})
    frame.to_parquet("t.parquet")
    assert load_plain([], dataset=frame).spec.inputs[0].categories == (("shop", 4),)
    assert content(PARQUET) == content([], dataset=frame)
    assert content(["dataset.categorical=shop"], dataset=parcels(shop=[3, 17, 40])) == content(
        PARQUET
    )
    refusal(["dataset.categorical=shop"], "no DataFrame", dataset=(np.eye(9), ROWS[:9]))


def test_a_category_with_and_without_a_final_zero_is_one():
    text = parcels(shop=["1", "1.0", "2.0", "x"]).to_csv(index=False)
    assert load_plain(text_table(text)).spec.inputs[0].categories == (("shop", 4),)


def test_labels_that_repeat_or_are_numbers():
    frame = parcels(extra=[1.5, 2.5, 4]).set_axis(["a", "a", 7, "a"], axis=1)
    assert content([], dataset=frame) == content(text_table(frame.to_csv(index=False)))
    pq.write_table(
        pa.Table.from_arrays(
            [pa.array(column) for _, column in frame.items()], ["a", "a", "7", "a"]
        ),
        "t.parquet",
    )
    assert content(PARQUET) == content([], dataset=frame)


def test_numbered_columns_are_found_by_label_or_else_by_position():
    frame = parcels().set_axis([1, 2, 0], axis=1)
    run = trained([], dataset=frame)
    expected = run.predict(frame)
    for same in (frame[[2, 0, 1]], frame[[2, 1]], frame[[1, 2]].to_numpy()):
        pd.testing.assert_frame_equal(run.predict(same), expected)


def test_a_stored_index_is_not_the_target():
    parcels(key=[f"r{row}" for row in range(60)]).set_index("key").to_parquet("t.parquet")
    assert content(PARQUET) == content([], dataset=parcels())


def test_an_index_can_be_named():
    frame = parcels(shop=["a", "b", "c"]).set_index(["shop", "kind"])
    overrides = ["dataset.target=kind", "dataset.categorical=shop"]
    assert content(overrides, dataset=frame) == content([], dataset=parcels(shop=["a", "b", "c"]))


def test_partitions_are_columns():
    frame = parcels(region=["north"] * 20 + ["south / east"] * 40, year=[2020] * 30 + [2021] * 30)
    Path("lr=0.1").mkdir()
    frame.to_parquet("lr=0.1/t.parquet", partition_cols=["region", "year"])
    overrides = ["dataset=parquet", "dataset.path=lr=0.1/t.parquet"]
    assert content(overrides) == content([], dataset=frame)
    assert content([*overrides, VERSION_1])[0] == ["size", "weight"]


KINDS = np.array([0, 1, 2] * 20)


@pytest.mark.parametrize(
    "y",
    [
        KINDS,
        KINDS[:, None],
        KINDS[None],
        KINDS.tolist(),
        pa.array(KINDS),
        pd.Series(KINDS, name="size"),
        pd.Categorical(KINDS),
        pd.DataFrame({"grade": KINDS}),
        np.eye(3)[KINDS],
        scipy.sparse.csr_matrix(np.eye(3)[KINDS]),
        pd.get_dummies(KINDS),
    ],
)
def test_a_y_of_any_shape(y):
    frame = parcels().drop(columns="kind").rename(columns={"weight": "target"})
    for x in (frame, frame.to_numpy()):
        data = load_plain([], dataset=(x, y))
        assert (data.spec.shape, epoch(data.train)[2].tolist()) == ((2,), KINDS.tolist())


def test_x_and_y_must_fit(capsys):
    frame = parcels()
    refusal([], "X has 60 rows, but y has 9", dataset=(frame, KINDS[:9]))
    feedline.load([], dataset=(frame[["size"]], frame["kind"][::-1]))
    assert "y.loc[X.index]" in capsys.readouterr().err


def test_a_sparse_x_is_read_like_a_dense_one():
    dense = np.eye(60, 4, dtype=np.float32)
    assert (
        epoch(load_plain([], dataset=(scipy.sparse.csr_matrix(dense), KINDS)).train)[1].tolist()
        == dense.tolist()
    )


def test_parts_as_frames_or_as_pairs():
    frame = parcels()
    pairs = [(part[["size", "weight"]], part["kind"]) for part in (frame[:50], frame[50:])]
    for parts in (tuple(pairs), (frame[:50], frame[50:])):
        assert feedline.load([], dataset=parts).samples["val"] == 10


def test_new_data_in_any_container_gets_the_same_answers(caplog):
    frame = parcels(
        code=["02116", "00733", "48210"],
        flag=["TRUE", "FALSE"],
        region=["NA", "EU", "EU"],
        kind=["01", "02"],
    )
    run = trained(text_table(frame.to_csv(index=False)))
    expected, scores = run.predict("t.csv"), run.evaluate("t.csv")
    as_pandas_reads_it = pd.read_csv("t.csv")
    as_pandas_reads_it.astype({"code": float, "kind": float}).to_parquet("t.parquet")
    as_pandas_reads_it.to_json("t.json", orient="records")
    for same in (as_pandas_reads_it, as_pandas_reads_it.to_dict("records"), "t.parquet", "t.json"):
        pd.testing.assert_frame_equal(run.predict(same), expected)
        assert run.evaluate(same) == scores
    assert not caplog.messages

    run.predict(frame.assign(region=["eu"] * 15 + ["EU"] * 45))
    (warning,) = caplog.messages
    assert "region: 15 of 60 rows (25%) have 'eu' (the nearest known is 'EU')" in warning


def test_a_run_on_x_and_y_scores_a_table_that_has_y_by_its_name():
    frame = parcels()
    x, y = frame[["size", "weight"]], frame["kind"]
    run = trained([], dataset=(x, y))
    expected = run.evaluate(x.assign(target=y))
    assert (
        run.evaluate(frame) == run.evaluate((x, y)) == run.evaluate((x.to_numpy(), y)) == expected
    )


def test_whole_numbers_too_long_for_floats_get_a_warning(capsys):
    overrides = text_table(parcels(account=[2**62 + 1, 2**62 + 2, 2**62 + 3]).to_csv(index=False))
    feedline.load(overrides)
    assert "floats lose their last digits" in capsys.readouterr().err
    data = feedline.load([*overrides, "dataset.categorical=account"])
    assert data.spec.inputs[0].categories == (("account", 4),)


@pytest.mark.parametrize(
    "form", ["lines", "records", "columns", "index", "split", "table", "lists", "wrapped", "gzip"]
)
def test_json_as_it_is_written(form, small_shards):
    frame = parcels(shop=["a", None, "ü"], count=[1, 2, None])
    if form in ("lines", "gzip"):
        text = "\ufeff" + frame.to_json(orient="records", lines=True).replace("\n", "\r\n\r\n")
    elif form == "lists":
        text = json.dumps(frame.to_dict("list"))
    elif form == "wrapped":
        text = '{"version": 2, "rows": ' + frame.to_json(orient="records") + "}"
    else:
        text = frame.to_json(orient=form, indent=1, index=False if form == "table" else None)
    Path("t.json").write_bytes(gzip.compress(text.encode()) if form == "gzip" else text.encode())
    assert content(JSON) == content([], dataset=frame)


@given(
    st.lists(st.text('a[]{}",:\\ é\n', max_size=8).map("x{}y".format), min_size=1, max_size=20),
    st.integers(4, 64),
    st.sampled_from([None, 1]),
)
def test_any_json_array_survives_any_cut(monkeypatch, texts, size, indent):
    monkeypatch.setattr("feedline.data.formats.tables.text.pieces.PIECE_BYTES", size)
    Path("t.json").write_text(
        json.dumps([{"text": text} for text in texts], indent=indent, ensure_ascii=False), "utf-8"
    )
    table = open_table(Path("t.json"), compose([]).config.dataset)
    pieces = [table.cells(piece, ["text"], []) for piece in table.pieces(None)]
    assert [cell for cells in pieces for cell in cells.columns["text"].to_pylist()] == texts


def test_a_broken_json_line_is_named_or_skipped():
    lines = parcels().to_json(orient="records", lines=True).splitlines()
    lines[6] = lines[6][:-9]
    Path("t.json").write_text("\n".join(lines))
    refusal(JSON, "t.json, line 7 is not valid JSON")
    assert load_plain([*JSON, "dataset.on_error=skip"]).samples["train"] == 59


def test_a_key_that_only_later_records_have_gets_a_warning(small_shards, capsys):
    records = [*parcels().to_dict("records"), {"size": 1, "late": 2, "kind": "big"}]
    Path("t.json").write_text(json.dumps(records))
    assert load_plain(JSON).samples["train"] == 61
    assert "the first records lack late" in capsys.readouterr().err


def test_arff_names_and_types_its_columns():
    frame = parcels(shop=[3, 17], kind=["big, heavy", "small"])
    head = (
        "% A remark\n@RELATION p\n\n@attribute size numeric\n@attribute 'net weight' real\n"
        "@attribute shop {3,17}\n@attribute kind{'big, heavy',small}\n@data\n% more\n"
    )
    overrides = text_table(
        head + frame.to_csv(index=False, header=False, quotechar="'"),
        "dataset.target=kind",
        name="t.arff",
    )
    same = frame.rename(columns={"weight": "net weight"}).astype({"shop": "category"})
    assert content(overrides) == content([], dataset=same)


def png(shade):
    file = io.BytesIO()
    Image.new("RGB", (8, 8), (shade, 0, 0)).save(file, "PNG")
    return file.getvalue()


def test_images_in_parquet_are_the_input():
    images = [{"bytes": png(row), "path": None} for row in range(50)]
    table = pa.table({"label": ROWS[:50] // 2, "image": images})
    pq.write_table(table, "t.parquet")
    data = feedline.load(
        [*PARQUET, "split.val=0", "loader.shuffle=false", "augment=none"], uint8=True
    )
    _, pixels, targets = epoch(data.train)
    assert (data.spec.task, data.spec.shape) == ("classification", (3, 8, 8))
    assert (pixels[:, 0, 0, 0].tolist(), targets.tolist()) == (
        list(range(50)),
        (ROWS[:50] // 2).tolist(),
    )

    names = [f"breed {number}" for number in range(25)]
    features = {"info": {"features": {"label": {"_type": "ClassLabel", "names": names}}}}
    pq.write_table(
        table.replace_schema_metadata({"huggingface": json.dumps(features)}), "t.parquet"
    )
    assert load_plain(PARQUET).classes == names

    images[3] = None
    pq.write_table(table.set_column(1, "image", pa.array(images)), "t.parquet")
    refusal(PARQUET, "t.parquet, row 4, column image: there is no image")


def test_paths_of_images_beside_other_inputs_are_used_on_request(capsys):
    Path("d").mkdir()
    for row in range(24):
        Path(f"d/{row}.png").write_bytes(png(row))
    frame = parcels(24, photo=[f"{row}.png" for row in range(24)])
    overrides = text_table(frame.to_csv(index=False), name="d/t.csv")
    assert [spec.kind for spec in feedline.load(overrides).spec.inputs] == ["table"]
    assert "dataset.images=photo" in capsys.readouterr().err
    data = feedline.load([*overrides, "dataset.images=photo"])
    assert [spec.kind for spec in data.spec.inputs] == ["image", "table"]

    def first_red():
        alone = [
            *overrides,
            "dataset.drop=[size,weight]",
            "split.val=0",
            "loader.shuffle=false",
            "augment=none",
        ]
        return int(epoch(feedline.load(alone, uint8=True).train)[1][0, 0, 0, 0])

    assert first_red() == 0
    Path("d/0.png").write_bytes(png(200))
    assert first_red() == 200


@pytest.mark.parametrize("between", ["\n", ",\n", None])
def test_comments_and_a_rare_key_leave_a_json_table_as_it_is(between):
    records = parcels().to_dict("records")
    records[0]["checked"] = True
    text = between.join(map(json.dumps, records)) if between else json.dumps(records)
    Path("t.json").write_text(f"// From [the shop]\n# on Monday\n{text}")
    assert content([*JSON, "dataset.drop=checked"]) == content([], dataset=parcels())
    assert load_plain(JSON).classes == ["big", "small"]


def test_a_second_label_and_a_file_name_do_not_push_the_images_out():
    images = [Image.new("RGB", (8, 8), (row, 0, 0)) for row in range(60)]
    names = [f"{row}.png" for row in range(60)]
    frame = pd.DataFrame(
        {"img": images, "file": names, "fine_label": KINDS, "coarse_label": KINDS // 2}
    )
    data = load_plain(["dataset.target=fine_label"], dataset=frame)
    assert ([spec.kind for spec in data.spec.inputs], data.classes) == (["image"], ["0", "1", "2"])


def test_dates_are_found_in_the_milliseconds_of_json():
    frame = parcels(day=pd.date_range("2024-01-01", periods=60))
    run = trained([], dataset=frame)
    milliseconds = frame["day"].astype("datetime64[ms]").astype("int64")
    frame.assign(day=milliseconds).to_json("t.json", orient="records")
    pd.testing.assert_frame_equal(run.predict("t.json"), run.predict(frame))


def test_a_stored_run_keeps_periods_as_numbers():
    frame = parcels(month=pd.period_range("2020-01", periods=60, freq="M"))
    assert input_names(load_plain([VERSION_1], dataset=frame)) == ["size", "weight", "month"]


@pytest.mark.parametrize(
    "index",
    [
        pd.interval_range(0, 60),
        pd.Index([(row, "a") for row in ROWS], tupleize_cols=False),
        pd.CategoricalIndex(ROWS % 3),
        pd.Index(ROWS / 2),
    ],
)
def test_an_index_of_any_type_changes_nothing(index):
    assert content([], dataset=parcels().set_axis(index)) == content([], dataset=parcels())


def test_a_numpy_array_with_words_or_names_is_a_table():
    frame = parcels(shop=["east", "west", "north"])
    x, y = frame.drop(columns="kind"), frame["kind"]
    expected = content([], dataset=frame)
    assert content([], dataset=frame.to_records(index=False)) == expected
    for same in (
        frame.to_numpy(),
        (x.to_numpy(), y.to_numpy()),
        (x.to_numpy().astype(str), y.tolist()),
        (x.to_records(index=False), y),
    ):
        assert content([], dataset=same)[1:] == expected[1:]

    of_frame, of_array = trained([], dataset=frame), trained([], dataset=(x.to_numpy(), y))
    for answers in (of_frame.predict(x.to_records(index=False)), of_array.predict(x.to_numpy())):
        pd.testing.assert_frame_equal(answers, of_frame.predict(x))


@pytest.mark.parametrize("row_type", [list, tuple, set])
@pytest.mark.parametrize("labels", [["sea", "sky"], [3, 7]])
def test_lists_of_labels_beside_a_numpy_x(row_type, labels):
    x = parcels()[["size", "weight"]]
    y = [row_type(labels[:1]), row_type(labels)] * 30
    expected = content([], dataset=(x, y))[1:]
    assert (expected[0], expected[2][:2]) == (list(map(str, labels)), [[1, 0], [1, 1]])
    for same in (y, pd.Series(y), pd.Series(y).to_numpy()):
        assert content([], dataset=(x.to_numpy(), same))[1:] == expected


@pytest.mark.parametrize("type_in_training", [bool, "category"])
def test_true_and_false_are_1_and_0_in_new_data(type_in_training, caplog):
    frame = parcels(flag=[1, 0, 0])
    run = trained([], dataset=frame.astype({"flag": type_in_training}))
    expected = run.predict(frame.astype({"flag": bool}))
    for number_type in (int, float):
        pd.testing.assert_frame_equal(run.predict(frame.astype({"flag": number_type})), expected)
    assert not caplog.messages


@pytest.mark.parametrize("name", ["shop", "labels"])
@pytest.mark.parametrize("choice", [[], ["dataset=parquet"], ["dataset=mapfile"]])
def test_text_in_parquet_that_is_not_utf_8_is_named(name, choice):
    Image.new("L", (8, 8)).save("a.png")
    frame = parcels(photo=["a.png"], shop=["east", "west"], labels=[["sea"], ["sea", "sky"]])
    frame.to_parquet("t.parquet", compression=None, write_statistics=False)
    word = {"shop": b"west", "labels": b"sky"}[name]
    Path("t.parquet").write_bytes(Path("t.parquet").read_bytes().replace(word, word[:-1] + b"\xe9"))
    refusal([*choice, "dataset.path=t.parquet"], f"t.parquet: {name} holds text that is not UTF-8")


@pytest.mark.parametrize("name", ["t.parquet", "t.jsonl"])
@pytest.mark.parametrize(
    ("lists", "task", "classes"),
    [
        ([["a, b"], ["a, b", "c d"], ["c d"]], "auto", ["a, b", "c d"]),
        ([["a, b"], ["c d"]], "auto", ["a, b", "c d"]),
        ([["a, b"], ["c d"]], "classification", ["a, b", "c d"]),
    ],
)
def test_labels_in_a_list_are_not_cut(name, lists, task, classes):
    frame = parcels(kind=lists)
    if name == "t.parquet":
        frame.to_parquet(name)
    else:
        frame.to_json(name, orient="records", lines=True)
    settings = [f"dataset.path={name}", "dataset.target=kind", f"dataset.task={task}"]
    result = feedline.train([*settings, "trainer.max_steps=1", "model=mlp"])
    assert result.classes == classes
    assert feedline.load_run(result.folder).evaluate(name)["samples"] == 60
