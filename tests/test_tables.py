import csv
import gzip
import io
import json
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from helpers import epoch, ids, load_plain, refusal, text_table
from hypothesis import given
from hypothesis import strategies as st

import feedline
from feedline.config.compose import compose
from feedline.data.formats.tables.cells import to_numbers
from feedline.data.formats.tables.text.table import TextTable
from feedline.reporting.summary import describe_data

NAMES = ["joined", "city", "income", "rate", "outcome"]
ROWS = [
    [
        date(2023, 1, 9) + timedelta(17 * at),
        ["Zürich", "New York", "Oslo"][at % 3],
        900.5 + 731 * at,
        at / 100,
        ["stay", "None"][at % 2],
    ]
    for at in range(24)
]
COMMA = str.maketrans(".,", ",.")


def saved(
    delimiter=",", names=NAMES, day="%Y-%m-%d", money=str, rate=str, before=(), after=(), **options
):
    rows = [
        [when.strftime(day), city, money(income), rate(share), label]
        for when, city, income, share, label in ROWS
    ]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, **{"lineterminator": "\n"} | options)
    writer.writerows([*before, *([names] if names else []), *rows, *after])
    return text.getvalue()


def each_line(change):
    return "".join(change(at, line) + "\n" for at, line in enumerate(saved().splitlines()))


FORMS = {
    "semicolons": saved(";"),
    "tabs": saved("\t"),
    "bars": saved("|"),
    "blanks": saved(" ").replace(" ", "  \t").replace("New  \tYork", "New York"),
    "all quoted": saved(quoting=csv.QUOTE_ALL),
    "crlf": saved(lineterminator="\r\n"),
    "cr": saved(lineterminator="\r"),
    "bom": "\ufeff" + saved(),
    "no last newline": saved().rstrip(),
    "sep line": "sep=;\n" + saved(";"),
    "titles": saved(before=[["Customers, 2023"], [], ["Exported by", "the shop"]]),
    "padded title": saved(before=[["Customers", "", "", "", ""], [""] * 5]),
    "comments": "# a, b, c, d, e\n# more\n" + saved(),
    "no header": saved(names=None),
    "numbered header": saved(names=range(5)),
    "units": each_line(lambda at, line: line + "\nday,,EUR,share," * (at == 0)),
    "empty rows": each_line(lambda at, line: line + ["", "\n", "\n,,,,"][at % 3]),
    "trailing columns": each_line(lambda at, line: line + ",,"),
    "trailing comma in rows": each_line(lambda at, line: line + "," * (at > 0)),
    "blanks around": saved().replace(",", " , "),
    "repeated names": saved(names=["a", "a", "a", "a", "outcome"]),
    "pandas index": each_line(lambda at, line: f"{at - 1 if at else ''},{line}"),
    "R row names": each_line(lambda at, line: f'"{at}",{line}' if at else line),
    "ids": each_line(lambda at, line: f"{at * 7}.0,C-{at},{line}" if at else f"id,ref,{line}"),
    "free text": each_line(lambda at, line: f'"A note, ""quoted"",\nof number {at}",{line}'),
    "joined files": saved() + ",".join(NAMES) + "\n",
    "decimal commas": saved(
        ";",
        money=lambda one: f"{one:,}".translate(COMMA),
        rate=lambda one: str(one).translate(COMMA),
    ),
    "thousands": saved(money="{:,}".format),
    "currency": saved(money="${:,.2f}".format, rate="{:.0%}".format),
    "euros": saved(";", money=lambda one: f"{one:,.2f} €".replace(",", "\xa0").replace(".", ",")),
    "day first": saved(day="%d.%m.%Y"),
    "month first": saved(day="%m/%d/%y"),
    "month names": saved(day="%B %d, %Y"),
    "midnight": saved(day="%Y-%m-%dT00:00:00Z"),
    "utc": saved(day="%Y-%m-%d 00:00:00 UTC"),
    "chinese dates": saved(day="%Y年%m月%d日"),
    "clock": saved(day="%m/%d/%Y 12:00AM"),
    "dos end": saved() + "\x1a",
    "decomposed accents": saved().replace("ü", "u\u0308", 2).replace("New York", "New\xa0York", 2),
    "gzip": gzip.compress(saved().encode()),
}


def content(overrides):
    data = load_plain(overrides)
    _, inputs, targets = epoch(data.train)
    return data.classes, data.samples, inputs.numpy().round(4).tolist(), targets.tolist()


@pytest.mark.parametrize("form", FORMS)
def test_a_table_as_people_save_it(form, monkeypatch):
    clean = content(text_table(saved(), name="clean.csv"))
    assert clean[0] == ["None", "stay"]
    assert len(clean[2][0]) == 7
    overrides = text_table(FORMS[form], name="other.dat")
    assert content(overrides) == clean


def test_parquet_gives_the_same_as_its_csv():
    pd.DataFrame(ROWS, columns=NAMES, index=range(50, 26, -1)).to_parquet(
        "t.parquet", row_group_size=10
    )
    assert content(["dataset=parquet", "dataset.path=t.parquet"]) == content(text_table(saved()))
    Path("t.parquet").write_bytes(Path("t.parquet").read_bytes()[:-20])
    refusal(["dataset=parquet", "dataset.path=t.parquet"], "t.parquet is a damaged Parquet file")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_encodings_are_named_and_never_guessed(encoding):
    overrides = text_table(saved().encode(encoding), name="other.csv")
    refusal(overrides, "other.csv", "dataset.encoding=")
    assert content([*overrides, f"dataset.encoding={encoding}"]) == content(text_table(saved()))


def cells_of(path, *arguments):
    table = TextTable(Path(path), compose([]).config.dataset, *arguments)
    pieces = [piece for shard in table.shards() for piece in table.pieces(shard)]
    found = {}
    for numbers in ([], None):
        read = [table.cells(piece, table.names, numbers) for piece in pieces]
        assert not any(cells.broken for cells in read)
        found[numbers is None] = [
            row for cells in read for row in pa.table(cells.columns).to_pylist()
        ]
    assert found[True] == found[False]
    return found[True]


CELLS = st.text('ab ,;"\n\ré1', max_size=6).map(lambda text: f"x{text}y")


@given(
    st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=30),
    st.sampled_from(",;\t"),
    st.integers(8, 64),
)
def test_any_cells_survive_any_cut(monkeypatch, rows, delimiter, size):
    monkeypatch.setattr("feedline.data.formats.tables.text.pieces.PIECE_BYTES", size)
    with Path("t.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([("p", "q"), *rows])
    assert cells_of("t.csv", delimiter, True, 0) == [{"p": p, "q": q} for p, q in rows]


@given(
    st.integers(-(10**11), 10**11),
    st.sampled_from(["{:,.2f}", "{:.2f}", "${:,.2f}", "{:,.2f} €", "{:.14e}"]),
)
def test_a_number_survives_its_spelling(cents, form):
    text = form.format(cents / 100)
    assert to_numbers(pa.array([text]), "point")[0] == pytest.approx(cents / 100, rel=1e-12)
    assert to_numbers(pa.array([text.translate(COMMA)]), "comma")[0] == pytest.approx(
        cents / 100, rel=1e-12
    )


def test_csv_spectrum(public):
    files = sorted((public / "csv_spectrum" / "csvs").glob("*.csv"))
    assert len(files) == 11
    for file in files:
        expected = json.loads((file.parent.parent / "json" / f"{file.stem}.json").read_bytes())
        assert cells_of(file) == expected, file.name


def test_statistics_and_vocabulary_come_from_training_rows():
    text = "x,c,y\n1,u,a\n3,v,b\n?,,a\n101,new,b\n"
    data = feedline.load(
        text_table(text, "split.val=1", "split.shuffle=false", "loader.shuffle=false")
    )
    assert epoch(data.train)[1].tolist() == [[-1, 2], [1, 3], [0, 1]]
    assert epoch(data.val)[1].tolist() == [[99, 0]]


def test_large_numbers_keep_their_last_digits():
    data = load_plain(text_table("t,y\n1700000001,a\n1700000003,b\n"))
    assert epoch(data.train)[1].tolist() == [[-1], [1]]


@pytest.mark.parametrize(
    ("values", "overrides", "task"),
    [
        (range(20), [], "classification"),
        (range(21), [], "regression"),
        ([0.5, 1.5], [], "regression"),
        ([1, 2], ["dataset.task=regression"], "regression"),
        (range(30), ["dataset.task=classification"], "classification"),
    ],
)
def test_the_task_is_inferred(values, overrides, task):
    data = load_plain(
        text_table("x,y\n" + "".join(f"0.5,{value}\n" for value in values), *overrides)
    )
    assert data.spec.task == task
    assert epoch(data.train)[2].tolist() == list(values)


def test_the_target_by_position_or_in_another_case():
    for target in ("1", "-4", "CITY"):
        assert feedline.load(text_table(saved(), f"dataset.target={target}")).classes[1] == "Oslo"
    refusal(text_table(saved(), "dataset.target=citty"), "Did you mean city?")
    assert load_plain(text_table(saved(), "dataset.drop=[joined,city]")).spec.shape == (2,)
    assert epoch(load_plain(text_table(saved(), "dataset.target=none")).train)[2] is None


def test_rows_without_a_target_are_counted():
    data = load_plain(text_table("x,y\n1.5,a\n2.5,\nNA,NA\n3.5,b\n"))
    assert (data.classes, data.samples["skipped"], ids(data.train)) == (["a", "b"], 2, [0, 3])
    assert load_plain(text_table("x,y\n1.5,EU\n2.5,NA\n")).classes == ["EU", "NA"]


def test_classes_that_look_alike_are_pointed_out(capsys):
    feedline.load(text_table("x,y\n1.5,Yes\n2.5,yes\n3.5,no\n"))
    assert "Yes and yes" in capsys.readouterr().err


@pytest.mark.parametrize("spelling", ["RED", "Red.", "R ed", "\uff32\uff45\uff44"])
def test_categories_that_look_alike_are_pointed_out(spelling):
    overrides = text_table("colour,grade,y\n" + f"Red,a,0\n{spelling},A,1\nBlue,b,1\n" * 4)
    pair = " and ".join(sorted(["Red", spelling]))
    note = ("Note", f"Different categories that look like one: {pair} in colour.")
    for _ in ("builds the store", "reads it"):
        data = load_plain(overrides)
        assert data.spec.inputs[0].categories == (("colour", 4), ("grade", 4))
        assert note in describe_data(data)


@pytest.mark.parametrize("cache", ["auto", "off"])
def test_a_type_holds_for_the_whole_file(small_shards, cache):
    lines = [f"{at % 7},{at % 5},,{at % 2}" for at in range(200)] + [
        f"0.7,K{at % 3},note,1" for at in range(100)
    ]
    overrides = text_table("n,code,late,y\n" + "\n".join(lines), f"loader.cache={cache}")
    for _ in range(2):
        data = load_plain(overrides)
        assert data.spec.inputs[0].categories == (("code", 9), ("late", 3))
        values = np.array([at % 7 for at in range(200)] + [0.7] * 100)
        assert epoch(data.train)[1][:, 0].tolist() == pytest.approx(
            (values - values.mean()) / values.std(), abs=1e-5
        )


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ("1.5,2,a,extra", "line 152: 4 fields, where the table has 3"),
        ("1.5,a", "line 152: 2 fields"),
        ("1.5,inf,a", "line 152, column z: inf"),
        ("1.5,12 kg,a", "line 152, column z: '12 kg' is not a number"),
    ],
)
@pytest.mark.parametrize("cache", ["auto", "off"])
def test_a_bad_row_is_named_or_skipped(small_shards, row, expected, cache):
    lines = ["x,z,y", *(f"{at}.5,{at % 9},{'ab'[at % 2]}" for at in range(200))]
    lines[151] = row
    overrides = text_table("\n".join(lines), f"loader.cache={cache}")
    refusal(overrides, f"t.csv, {expected}", "dataset.on_error=skip")
    data = load_plain([*overrides, "dataset.on_error=skip"])
    order, inputs, _ = epoch(data.train)
    assert order == [at for at in range(200) if at != 150]
    assert (inputs[:, 0].diff() > 0).all()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "holds no rows"),
        ("x,y\n", "no samples"),
        ('x,y\n1.5,a\n2.5,"b\n3.5,a\n4.5,b\n', "line 3: a quote opens here"),
        ("x,y\n1.5,a,3\n2.5,b\n3.5,a\n4.5,b\n", "line 2: 3 fields"),
        ("1.5,a\n2.5,3.5,b\n3.5,4.5,a\n4.5,1.5,b\n", "line 1: 2 fields"),
        ("d,y\n01/02/2024,a\n03/04/2024,b\n", "dataset.day_first"),
        ("x;y\n1,234;a\n2,345;b\n", "dataset.decimal"),
        ("c,z,y\n#f00,1,a\n#0f0,2,b,9\n#00f,3,a\n", "line 3: 4 fields"),
        ("w,y\n" + "".join(f"{at}.5 kg,a\n" for at in range(30)), "numbers with a unit"),
        ("w,y\n" + "".join(f"{at}.5,a\nn/d,b\n" for at in range(30)), "'n/d' is not a number"),
        (b"PK\x03\x04", "a zip archive"),
        (gzip.compress(saved().encode())[:-30], "damaged gzip"),
    ],
)
def test_what_cannot_be_read_names_its_cause(text, expected):
    refusal(text_table(text), expected)


def test_keys_settle_what_is_ambiguous():
    text = "d;x;y\n01/02/2024;1,234;a\n02/01/2024;2;b\n"
    one = epoch(
        load_plain(text_table(text, "dataset.day_first=true", "dataset.decimal=comma")).train
    )[1]
    other = epoch(
        load_plain(text_table(text, "dataset.day_first=false", "dataset.decimal=point")).train
    )[1]
    assert (one[0, [0, -1]].tolist(), other[0, [0, -1]].tolist()) == ([1, -1], [-1, 1])


@pytest.mark.parametrize("key", ["max_columns=3", "max_categories=2", "max_record_bytes=300"])
def test_a_limit_names_its_key(key, small_shards):
    refusal(
        text_table(saved(after=[["2024-01-01", "x" * 2000, 1, 1, "stay"]]), f"dataset.{key}"),
        key.partition("=")[0],
    )


def test_shards_are_matched_by_name_and_parts_are_found():
    Path("d").mkdir()
    Path("d/part-2.csv").write_text("x,y\n1.5,a\n")
    Path("d/part-10.csv").write_text("y,x\nb,3.5\n")
    Path("d/_SUCCESS").touch()
    for path in ("d", "d/part-*.csv"):
        assert epoch(load_plain(["dataset=csv", f"dataset.path={path}"]).train)[1].tolist() == [
            [-1],
            [1],
        ]
    Path("d/train.csv").write_text("x,y\n1.5,a\n2.5,b\n")
    Path("d/test.csv").write_text("x,y\n1.5,a\n")
    assert load_plain(["dataset=csv", "dataset.path=d"]).samples == {
        "train": 2,
        "val": 0,
        "test": 1,
        "skipped": 0,
    }


@pytest.mark.parametrize("cache", ["auto", "off"])
def test_no_window_crosses_the_split(cache):
    text = "t,y\n" + "".join(f"{at}.5,{at * 10}\n" for at in range(30))
    data = feedline.load(
        text_table(
            text, "dataset.window=4", "dataset.horizon=2", "split.val=10", f"loader.cache={cache}"
        )
    )
    order, inputs, targets = epoch(data.train)
    assert (sorted(order), ids(data.val)) == (list(range(15)), list(range(20, 25)))
    assert targets.tolist() == [(start + 5) * 10 for start in order]
    rows = torch.tensor(order)[:, None] + torch.arange(4)
    assert torch.allclose(
        inputs, ((rows - 9.5) / np.arange(20).std())[..., None].expand(-1, -1, 2), atol=1e-5
    )


@pytest.mark.parametrize(
    ("text", "rows", "numbers"),
    [
        ("400,410,420,class\n" + "0.5,0.25,1.5,a\n0.1,0.2,0.7,b\n" * 3, 6, ("400", "410", "420")),
        ("red,,,,a\n" + "red,1.5,2.5,3.5,a\nblue,1.5,2.5,3.5,b\n" * 3, 7, ("1", "2", "3")),
        (
            "body mass index,y\n" + "".join(f"{at + 15},a\n" for at in range(30)),
            30,
            ("body mass index",),
        ),
        ("x,y\n1.5,a\n2.5,NaN\n3.5,b\n", 2, ("x",)),
    ],
)
def test_no_row_or_column_is_mistaken(text, rows, numbers):
    data = load_plain(text_table(text))
    assert (data.samples["train"], data.spec.inputs[0].numbers) == (rows, numbers)


@pytest.mark.parametrize(
    ("delimiter", "version", "rows", "warning"),
    [
        ("\t", 3, 5, "are read as rows"),
        ("\t", 2, 3, "look like rows"),
        (";", 3, 3, "look like rows"),
    ],
)
def test_stray_quotes_around_rows_are_pointed_out(delimiter, version, rows, warning, capsys):
    text = 't,y\nhi,a\n"ho,b\nhi,a\nho",b\nhi,a\n'.replace(",", delimiter)
    data = load_plain(text_table(text, f"dataset.reading_version={version}"))
    assert data.samples["train"] == rows
    assert f"lines 3 to 5 {warning}" in capsys.readouterr().err


def test_no_file_is_on_two_sides_or_read_twice():
    Path("d").mkdir()
    for name, count in (("data.csv", 5), ("data.csv.bak", 5), ("holdout.csv", 2)):
        Path("d", name).write_text("x,y\n" + "1.5,a\n" * count)
    data = load_plain(["dataset=csv", "dataset.path=d", "dataset.test_path=d/holdout.csv"])
    assert (data.samples["train"], data.samples["test"]) == (5, 2)
    Path("d/holdout.csv").rename("d/testData.csv")
    assert load_plain(["dataset=csv", "dataset.path=d"]).samples == data.samples


@pytest.mark.parametrize(
    ("last_row", "expected"),
    [
        ("a,1.5", []),
        ("Mean,90.5", ["Only one training sample has the class Mean"]),
        ("bb.,2.5", ["look like one: bb and bb.", "Only one training sample has the class bb."]),
    ],
)
def test_a_stray_class_gets_a_warning(capsys, last_row, expected):
    rows = [f"{'a' if at % 2 else 'bb'},{at / 10}" for at in range(40)]
    Path("t.csv").write_text("\n".join(["kind,x", *rows, last_row]))
    feedline.load(["dataset=csv", "dataset.path=t.csv", "dataset.target=kind"])
    warnings = capsys.readouterr().err.splitlines()
    assert len(warnings) == len(expected)
    assert all(part in whole for part, whole in zip(expected, warnings, strict=True))
