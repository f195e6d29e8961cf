"""A table, a view or a query of a database gives what the clean CSV gives."""

import gzip
import os
import pickle
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import (
    checkpoint,
    epoch,
    ids,
    input_names,
    labelled_images,
    load_plain,
    needs_posix,
    parcels,
    pixels,
    refusal,
    rows_of,
    split_sizes,
    train_until,
    write_file,
)
from hypothesis import given
from hypothesis import strategies as st

import feedline
from benchmarks.formats import png
from feedline.cli import main
from feedline.config.compose import compose
from feedline.config.overrides import parse, quote_overrides
from feedline.data.formats import open_table
from feedline.data.formats.tables.table_file import unparsed_cells
from feedline.data.formats.tables.typed.sqlite import database, queries, table

FRAME = parcels(
    colour=["red", "green", None, "blue"],
    count=[3, 1, 4, 1, 5],
    fee=[1.5, None, 20.25],
    day=["2024-01-05", "2024-02-11", "2024-03-30"],
    code=["00501", "10001", "00501"],
)
DATABASE = ["dataset=sqlite", "dataset.path=t.db"]
QUICK = ["trainer.max_epochs=2", "loader.num_workers=0"]


def write(path="t.db", script="", **frames):
    Path(path).parent.mkdir(exist_ok=True)
    with closing(sqlite3.connect(path)) as connection:
        for name, frame in frames.items():
            frame.to_sql(name, connection, index=False)
        connection.executescript(script)


def write_rows(columns, rows):
    with closing(sqlite3.connect("t.db")) as connection, connection:
        connection.execute(f"CREATE TABLE t ({columns})")
        connection.executemany(f"INSERT INTO t VALUES ({','.join('?' * len(rows[0]))})", rows)


def assert_like_csv(overrides, frame=FRAME):
    frame.to_csv("clean.csv", index=False)
    expected, data = load_plain(["dataset=csv", "dataset.path=clean.csv"]), load_plain(overrides)
    assert (input_names(data), data.classes) == (input_names(expected), expected.classes)
    torch.testing.assert_close(epoch(data.train), epoch(expected.train), equal_nan=True)


def contents(folder):
    return {file.name: file.read_bytes() for file in Path(folder).iterdir()}


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(table, "_CELLS_IN_A_PIECE", 1)
    monkeypatch.setattr(table, "_FEWEST_ROWS_IN_A_PIECE", 25)


@pytest.mark.parametrize("path", ["t.db", "no suffix", "a?mode=rw#%41 'é'.sqlite3"])
def test_the_only_table_is_recognised(path, capsys):
    if "?" in path and os.name != "posix":
        pytest.skip("needs POSIX")
    write(path, "ANALYZE", parcels=FRAME)
    assert_like_csv([f"dataset.path={path}"])
    assert "as dataset=sqlite" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("script", "name"),
    [
        ("CREATE VIEW v AS SELECT * FROM t", "v"),
        ('ALTER TABLE t RENAME TO "a ""b"", [c]; --"', 'a "b", [c]; --'),
        ('ALTER TABLE t RENAME TO "2024_01"', "2024_01"),
        ("UPDATE t SET rowid = (rowid - 100) * 90000000000000000", "T"),
        ("CREATE INDEX whole ON t (kind, size, weight, colour, count, fee, day, code)", "t"),
        ("UPDATE t SET fee = '' WHERE fee IS NULL", "t"),
        ("UPDATE t SET fee = 'NA' WHERE fee IS NULL", "t"),
    ],
)
def test_a_named_table(script, name, small_pieces):
    write(script=script, t=FRAME, other=parcels())
    assert_like_csv([*DATABASE, f"dataset.table={name}"])


def test_everything_as_text():
    write(t=FRAME.astype("string").fillna(""))
    assert_like_csv(DATABASE)


@pytest.mark.parametrize(
    "definition",
    [
        "TABLE t (id INTEGER PRIMARY KEY, size, kind) WITHOUT ROWID",
        "TABLE t (rowid, size, kind)",
        "VIRTUAL TABLE t USING fts5(id, size, kind)",
    ],
)
def test_tables_without_a_usable_rowid(definition, small_pieces):
    frame = parcels()[["size", "kind"]]
    fill = "INSERT INTO t SELECT rowid, * FROM old; DROP TABLE old"
    write(script=f"CREATE {definition}; {fill}", old=frame)
    assert_like_csv([*DATABASE, "dataset.drop=0"], frame)


def test_words_after_many_numbers_make_categories_as_in_a_csv(small_pieces):
    frame = parcels(200, seat=[1, 2, 3] * 20 + ["aisle", "window", 2] * 50)
    write_rows("size, weight, seat, kind", frame.to_numpy().tolist())
    assert_like_csv(DATABASE, frame)


def test_a_stray_word_is_named_with_its_place(small_pieces):
    write(script="UPDATE t SET size = 'huge' WHERE rowid = 40", t=FRAME)
    refusal(DATABASE, "t.db, table t, row 40, column size: 'huge'")


@given(st.sets(st.integers(-(2**63), 2**63 - 1), min_size=1, max_size=30), st.integers(1, 9))
def test_shards_have_each_row_once_whatever_the_rowids(rowids, size):
    Path("t.db").unlink(missing_ok=True)
    write_rows("id INTEGER PRIMARY KEY", [(rowid,) for rowid in rowids])
    opened = open_table(Path("t.db"), compose(DATABASE).config.dataset)
    opened._rows_in_a_shard = size
    pieces = list(unparsed_cells(pickle.loads(pickle.dumps(opened)), ["id"]))
    assert [one for cells in pieces for one in cells.columns["id"].to_pylist()] == sorted(rowids)
    assert [row for cells in pieces for row in cells.row_numbers] == [*range(1, len(rowids) + 1)]


def test_several_tables_are_listed():
    write(x_train=FRAME, y_train=FRAME, x_test=FRAME)
    refusal(DATABASE, "3 tables: x_test, x_train, y_train", "dataset.table")
    refusal([*DATABASE, "dataset.table=x_trian"], "Did you mean x_train?")
    refusal([*DATABASE, "dataset.table=x_test", "dataset.query=SELECT 1"], "Keep one")
    refusal([*DATABASE, "dataset.query=SELECT * FROM z"], "no such table: z", "x_test")
    refusal(["dataset=csv", "dataset.path=t.db"], "Use dataset=sqlite")


def test_tables_and_files_named_for_parts():
    write(train=FRAME, validation=FRAME[:10], test=FRAME[:4], notes=FRAME[:1])
    assert split_sizes(feedline.load(DATABASE)) == [60, 10, 4]
    write("d/train.db", t=FRAME)
    write("d/val.db", t=FRAME[:8])
    assert feedline.load(["dataset.path=d"]).samples["val"] == 8
    assert split_sizes(feedline.load([*DATABASE, "dataset.val_path=d/val.db"])) == [60, 8, 4]


def test_a_database_beside_a_csv_leaves_the_folder_a_csv():
    write("d/database.sqlite", t=FRAME)
    FRAME[:30].to_csv("d/t.csv", index=False)
    assert load_plain(["dataset.path=d"]).samples["train"] == 30


def test_images_in_blobs():
    images, labels = labelled_images()
    write_rows("picture BLOB, label", list(zip(map(png, images), labels.tolist(), strict=True)))
    assert np.array_equal(pixels(["dataset.path=t.db"])[..., 0], images)


def test_images_that_come_only_after_many_nulls():
    picture = png(labelled_images()[0][0])
    write_rows("picture BLOB, label", [(None, 0)] * 300 + [(picture, 1)])
    (cells,) = unparsed_cells(
        open_table(Path("t.db"), compose(DATABASE).config.dataset), ["picture"]
    )
    assert cells.columns["picture"][-1].as_py() == picture


def test_text_in_another_encoding_and_large_rows():
    write(script="UPDATE t SET kind = CAST(x'636166e9' AS TEXT) WHERE rowid = 7", t=parcels())
    refusal(DATABASE, "row 7", "dataset.encoding")
    assert load_plain([*DATABASE, "dataset.encoding=cp1252"]).classes == ["big", "café", "small"]
    write(script="UPDATE t SET kind = printf('%.2000c', 'x') WHERE rowid = 9")
    limited = [*DATABASE, "dataset.max_record_bytes=1000"]
    refusal(limited, "row 9 has more than dataset.max_record_bytes=1000")
    kept = ids(load_plain([*limited, "dataset.on_error=skip"]).train)
    assert kept == [position for position in range(60) if position not in (6, 8)]


def test_a_join_as_typed():
    write(a=FRAME, b=FRAME[["size"]] * 2)
    query = (
        "SELECT b.size, [a].* FROM a JOIN b ON a.rowid = b.rowid -- it's a join, with ${x}\n"
        "WHERE \"kind\" IN ('big', 'small', '\\') ORDER BY a.rowid;"
    )
    expected = pd.concat([FRAME[["size"]] * 2, FRAME], axis=1)
    assert_like_csv(["dataset.path=t.db", f"dataset.query={query}"], expected)
    as_dict = feedline.load({"dataset.path": "t.db", "dataset.query": query})
    assert input_names(as_dict)[:2] == ["size", "size.1"]


def swept(*arguments):
    parsed = parse(quote_overrides(list(arguments), sweep=True)[-1])
    return [parse(f"key={item}").value() for item in parsed.sweep_string_iterator()]


def test_a_sweep_parts_queries_but_not_their_columns():
    first = "SELECT a, (SELECT 1), 'x,select y' FROM t"
    second = "with u AS (SELECT a, b FROM t) SELECT * FROM u"
    assert swept("dataset.path=t.db", f"dataset.query={first}, {second}") == [first, second]
    assert not parse(quote_overrides([f"dataset.query={first}"], sweep=True)[0]).is_sweep_override()
    assert swept("dataset=sqlite", "dataset.table=007,1.10") == ["007", "1.10"]


def test_a_users_format_keeps_the_meaning_of_its_keys():
    assert swept("dataset=mine", "dataset.query=select,other") == ["select", "other"]
    assert swept("dataset.query=red,blue") == ["red", "blue"]
    write_file("conf/dataset/sqlite.yaml", "table: 1\n")
    assert quote_overrides(["dataset=sqlite", "dataset.table=3"])[1] == "dataset.table=3"


def test_a_random_sample_is_the_same_in_every_pass():
    write(t=parcels(200))
    sample = [*DATABASE, "dataset.query=SELECT * FROM t ORDER BY random() LIMIT 50"]
    stored, streamed = load_plain(sample), load_plain([*sample, "loader.cache=off"])
    assert stored.samples["train"] == 50
    torch.testing.assert_close(epoch(streamed.train, 1), epoch(stored.train))


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("DELETE FROM t WHERE rowid IN (1,2)", "one SELECT"),
        ("WITH u AS (SELECT 1) DELETE FROM t", "one SELECT"),
        ("SELECT * FROM t; DROP TABLE t", "one SELECT"),
        ("ATTACH 'd/new.db' AS new", "one SELECT"),
        ("/* SELECT */ VACUUM INTO 'd/new.db'", "one SELECT"),
        ("PRAGMA journal_mode=WAL", "one SELECT"),
        ("SELECT load_extension('x'), 1", "not allowed"),
        ("SELECT * FROM t WHERE day < date('now', '-1 day')", "present time"),
        ("SELECT * FROM recent", "present time"),
        ("SELECT * FROM t WHERE size > ?", "dataset.query fails"),
        ("SELECT zeroblob(900000000), 1", "dataset.max_record_bytes"),
        ("WITH n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT max(i), 1 FROM n", "never end"),
        ("WITH n(i) AS (SELECT 1 UNION ALL SELECT -i FROM n) SELECT i, -i FROM n", "never end"),
    ],
)
def test_a_query_is_refused_and_changes_nothing(query, expected, monkeypatch):
    monkeypatch.setattr(queries, "_STEPS_FOR_ANY_DATABASE", 0)
    monkeypatch.setattr(queries, "_ROWS_FOR_ANY_DATABASE", 0)
    write("d/t.db", "CREATE VIEW recent AS SELECT * FROM t WHERE day < date()", t=FRAME)
    before = contents("d")
    refusal(["dataset=sqlite", "dataset.path=d/t.db", f"dataset.query={query}"], expected)
    assert contents("d") == before


@needs_posix
def test_rows_in_the_write_ahead_log_are_read_and_renew_the_store():
    write("d/t.db", "PRAGMA journal_mode=WAL", t=FRAME)

    def count(path):
        before = contents("d"), contents("copy")
        samples = load_plain([f"dataset.path={path}"]).samples["train"]
        for folder, files in zip(("d", "copy"), before, strict=True):
            assert contents(folder).keys() == files.keys()
            assert all(contents(folder)[name] == files[name] for name in files if "shm" not in name)
        return samples

    Path("copy").mkdir()
    Path("link.db").symlink_to("d/t.db")
    assert count("d/t.db") == 60
    with closing(sqlite3.connect("d/t.db", isolation_level=None)) as writer:
        for expected in (70, 80):
            writer.execute("INSERT INTO t SELECT * FROM t LIMIT 10")
            assert count("link.db") == expected
        assert count("d") == 80
        for name in ("t.db", "t.db-wal"):
            shutil.copy(f"d/{name}", "copy")
    assert count("copy/t.db") == 80


def test_a_file_that_cannot_be_read_is_explained(monkeypatch):
    monkeypatch.setattr(database, "_SECONDS_FOR_A_LOCK", 0)
    write(t=parcels(2000))
    with closing(sqlite3.connect("t.db")) as writer:
        writer.execute("BEGIN EXCLUSIVE")
        refusal(DATABASE, "is locked")
    whole = Path("t.db").read_bytes()
    for content, expected in [
        (whole[: len(whole) // 2], "damaged"),
        (whole[:20480] + bytes(4096) + whole[24576:], "damaged"),
        (np.random.default_rng(0).bytes(8192), "encrypted"),
        (gzip.compress(whole), "packed"),
    ]:
        Path("t.db").write_bytes(content)
        refusal(["dataset.path=t.db"], expected)
    Path("t.db").write_bytes(b"")
    refusal(DATABASE, "has no tables")


@pytest.mark.parametrize("rows", ["dataset.table=t", "dataset.query=SELECT * FROM t"])
def test_threads_and_a_resume_without_a_store(rows, small_pieces):
    write(t=parcels(150))
    overrides = [
        *DATABASE,
        rows,
        "loader.cache=off",
        "loader.batch_size=16",
        "trainer.max_epochs=2",
    ]
    feedline.train([*overrides, "loader.num_workers=0", "hydra.run.dir=whole"])
    train_until([*overrides, "loader.num_workers=2"], 11)
    feedline.train(["resume=run"])
    torch.testing.assert_close(checkpoint("run")["model"], checkpoint("whole")["model"])


def test_a_competition_in_one_database(capsys):
    rows = parcels(id=range(100, 160))
    write(
        train=rows, test=rows[:9].drop(columns="kind"), sample_submission=rows[["id", "kind"]][:9]
    )
    feedline.train([*DATABASE, *QUICK, "hydra.run.dir=run"])
    assert main(["predict", "run=run", "input=t.db"]) == 0
    assert "The test part of t.db is left out" in capsys.readouterr().err
    assert main(["predict", "run=run", "input=t.db", "dataset.table=test", "like=t.db"]) == 0
    assert [int(row["id"]) for row in rows_of("submission.csv")] == [*range(100, 109)]


def test_a_database_and_its_log_in_an_archive():
    write("d/t.db", "PRAGMA journal_mode=WAL", t=FRAME)
    with closing(sqlite3.connect("d/t.db", isolation_level=None)) as writer:
        writer.execute("INSERT INTO t SELECT * FROM t LIMIT 10")
        shutil.make_archive("packed", "zip", "d")
    assert load_plain(["dataset.path=packed.zip"]).samples["train"] == 70


def test_predict_takes_any_table_query_or_container():
    new = FRAME[:9].drop(columns="kind")
    write(old=FRAME, new=new)
    write("other.db", fresh=new)
    new.to_csv("new.csv", index=False)
    new.to_feather("new.feather")
    FRAME.to_csv("old.csv", index=False)
    run = feedline.train([*DATABASE, "dataset.table=old", *QUICK, "hydra.run.dir=run"])
    feedline.train(["dataset.path=old.csv", *QUICK, "hydra.run.dir=of_csv"])
    feedline.train([*DATABASE, "dataset.query=SELECT * FROM old", *QUICK, "hydra.run.dir=asked"])

    def predicted(name, *arguments):
        assert main(["predict", f"run={name}", *arguments]) == 0
        return rows_of("predictions.csv")

    expected = predicted("run", "input=new.csv")
    assert len(expected) == 9
    assert len(predicted("run", "input=t.db")) == run.evaluate("t.db")["samples"] == 60
    for name in ("run", "of_csv", "asked"):
        assert predicted(name, "input=t.db", "dataset.table=new") == expected
        assert predicted(name, "input=t.db", "dataset.query=SELECT *, 1 FROM new") == expected
        assert predicted(name, "input=new.feather") == expected
    for name in ("run", "of_csv"):
        assert predicted(name, "input=other.db") == expected
