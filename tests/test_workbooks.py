"""A workbook gives what the clean CSV file of its table gives."""

import csv
import re
from datetime import date, datetime, time, timedelta
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import openpyxl
import pandas as pd
import pytest
from helpers import epoch, labelled_images, load_plain, refusal
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from openpyxl.chart import BarChart, Reference
from openpyxl.styles import Font
from PIL import Image
from workbook_helpers import SUFFIXES, Sheet, edit_member, write_workbook, write_xlsb

import feedline
from feedline.config.compose import compose
from feedline.data.formats import open_table
from feedline.data.formats.tables.table_file import unparsed_cells
from feedline.errors import FeedlineError

NAMES = ["city", "joined", "income", "rate", "visits", "outcome"]
ROWS = [
    [
        ["Zürich", "New York", "Oslo"][at // 2 % 3],
        date(2023, 1, 9) + timedelta(17 * at),
        900.5 + 731 * at,
        at / 100,
        float(at * 7 % 5),
        ["stay", "leave"][at % 2],
    ]
    for at in range(24)
]
TABLE = [NAMES, *ROWS]
TOTALS = ["Total", None, *(sum(row[column] for row in ROWS) for column in (2, 3, 4))]
SHEET_XML = "xl/worksheets/sheet1.xml"
NOTES = [["About this file"], [], ["Author", "The shop"], ["Year", 2023], ["Rows", "Customers"]]
in_each_format = pytest.mark.parametrize("suffix", SUFFIXES)


def shifted(rows, columns):
    return [[*[None] * columns, *row] for row in rows]


def each_row(change):
    return [NAMES, *(change(at, row) for at, row in enumerate(ROWS))]


def beside(rows, others, gap=1):
    return [[*row, *[None] * gap, *others.get(at, ())] for at, row in enumerate(rows)]


LAYOUTS = {
    "plain": TABLE,
    "titles": [["Customers, 2023"], ["Exported by", "the shop"], ["On", date(2024, 1, 1)], *TABLE],
    "wide remark": [["Made", "by", "the", None, "shop", "itself"], *TABLE],
    "merged title": Sheet([["Customers"], [], *TABLE], merged=["A1:F2"]),
    "at C5": [["Customers"], [], [None, "In euros"], [], *shifted(TABLE, 2)],
    "blank rows": [line for row in TABLE for line in (row, [])],
    "blank column": [[*row[:2], None, *row[2:5], None, None, row[5]] for row in TABLE],
    "blank texts": [*beside(TABLE, {3: [" "]}), [" ", " "]],
    "units": [NAMES, [None, "day", "EUR", "share", "count", None], *ROWS],
    "groups": Sheet(
        [
            ["Customers"],
            ["city", "joined", "Measured", None, None, "outcome"],
            [None, None, *NAMES[2:5], None],
            *ROWS,
        ],
        merged=["A1:F1", "A2:A3", "B2:B3", "C2:E2", "F2:F3"],
    ),
    "groups only": Sheet(
        [["Who", None, "Measured", None, None, "Result"], *TABLE], merged=["A1:B1", "C1:E1"]
    ),
    "one group": Sheet([[None, None, "Measured"], *TABLE], merged=["C1:E1"]),
    "tall header": Sheet(
        [NAMES, [None, None, "EUR"], *ROWS], merged=[f"{at}1:{at}2" for at in "ABDEF"]
    ),
    "merged body": Sheet(
        each_row(lambda at, row: [None if at % 2 else row[0], *row[1:]]),
        merged=[f"A{row}:A{row + 1}" for row in range(2, 26, 2)],
    ),
    "sections": Sheet([*TABLE[:9], ["Second half"], *TABLE[9:]], merged=["A10:F10"]),
    "header again": [*TABLE[:9], [], NAMES, *TABLE[9:]],
    "totals": [*TABLE, TOTALS, [], ["Source: the shop"], ["Checked by", "Ann"]],
    "merged totals": Sheet([*TABLE, [], TOTALS], merged=["A27:B27"]),
    "totals without values": [*TABLE, ["Total", None, "=SUM(C2:C25)", "=SUM(D2:D25)"]],
    "footnote": [*TABLE, ["* estimated"]],
    "scattered notes": [*TABLE, ["See"], [None, "the next"], [None, None, "page", "too"]],
    "side notes": beside(TABLE, {0: ["Legend"], 1: ["stay", "a customer"], 2: ["leave", "gone"]}),
    "remarks": beside(TABLE, {5: ["check this"], 20: ["and this"]}, gap=0),
    "summary below": [*TABLE, [], ["Summary"], ["outcome", "rows", "mean"], ["stay", 12, 3.5]],
    "numbers as text": each_row(lambda at, row: [*row[:2], *map(str, row[2:4]), *row[4:]]),
    "some as text": each_row(
        lambda at, row: [*row[:2], f" {row[2]:,} " if at % 3 else row[2], *row[3:]]
    ),
    "some with commas": each_row(
        lambda at, row: [*row[:2], str(row[2]).replace(".", ",") if at % 3 else row[2], *row[3:]]
    ),
    "percentages": Sheet(TABLE, formats={3: "0%"}),
    "dates as text": each_row(lambda at, row: [row[0], row[1].strftime("%d.%m.%Y"), *row[2:]]),
    "notes first": {"Notes": NOTES, "Empty": [], "Data": TABLE},
    "codes first": {"Codes": [["code", "city"], ["ZH", "Zürich"], ["NY", "New York"]], "A": TABLE},
    "hidden copy": {"Data": TABLE, "Old": Sheet(TABLE[:20], hidden=True)},
}


def content(overrides):
    data = load_plain([*overrides, "loader.cache=off"])
    _, inputs, targets = epoch(data.train)
    return data.classes, data.spec.inputs, inputs.tolist(), targets.tolist()


def write_csv(rows, *overrides, name="clean.csv"):
    with Path(name).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return ["dataset=csv", f"dataset.path={name}", *overrides]


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return content(write_csv(TABLE, name=tmp_path_factory.mktemp("clean") / "clean.csv"))


def cells_of(path, **keywords):
    table = open_table(Path(path), compose(["dataset=excel"]).config.dataset, **keywords)
    pieces = list(unparsed_cells(table, table.names))
    return {
        name: [cell for piece in pieces for cell in piece.columns[name].to_pylist()]
        for name in table.names
    }


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_sheet_as_people_lay_it_out(layout, clean):
    assert content(write_workbook("t.xlsx", LAYOUTS[layout])) == clean
    for name in ("t.xls", "t.ods"):
        write_workbook(name, LAYOUTS[layout])
        assert cells_of(name) == cells_of("t.xlsx")


@in_each_format
@pytest.mark.parametrize("from_1904", [False, True])
def test_each_type_of_cell(suffix, from_1904):
    spellings = {
        "day": (date(1985, 3, 1), "1985-03-01"),
        "moment": (datetime(1985, 3, 1, 13, 7), "1985-03-01 13:07:00"),
        "time": (time(9, 30), "09:30:00"),
        "duration": (timedelta(hours=30), "1 days 06:00:00"),
        "boolean": (True, "True"),
        "code": ("00501", "00501"),
        "whole": (3.0, "3"),
        "large": (10**14 + 1, "100000000000001"),
        "third": (0.333333333333333, 0.333333333333333),
        "sum": (0.1 + 0.2, 0.3),
    }
    values, expected = zip(*spellings.values(), strict=True)
    write_workbook(f"t.{suffix}", [list(spellings), values, values], from_1904=from_1904)
    assert list(cells_of(f"t.{suffix}").values()) == [[cell, cell] for cell in expected]


@in_each_format
def test_errors_are_missing_values(suffix):
    def table(*cells):
        return each_row(lambda at, row: [*row[:3], cells[at] if at < 2 else row[3], *row[4:]])

    workbook = write_workbook(f"t.{suffix}", table("#N/A", "#DIV/0!"))
    assert content(workbook) == content(write_csv(table("", "")))


@in_each_format
def test_leading_zeros_that_only_the_format_gives(suffix):
    write_workbook(f"t.{suffix}", Sheet([["n", "zip"], [7, 501], [8, 2116]], formats={1: "00000"}))
    assert cells_of(f"t.{suffix}") == {"n": ["7", "8"], "zip": ["00501", "02116"]}


@pytest.mark.parametrize("missing", [None, "n/a"])
@pytest.mark.parametrize("mark", ["auto", "comma"])
def test_a_real_number_is_never_read_as_thousands(missing, mark):
    rows = [[f"{at},5", 1.125 + at / 4 if at else missing, "ab"[at % 2]] for at in range(12)]
    workbook = write_workbook("t.xlsx", [["text", "real", "y"], *rows], f"dataset.decimal={mark}")
    plain = [["text", "real", "y"], *([row[0].replace(",", "."), *row[1:]] for row in rows)]
    assert content(workbook) == content(write_csv(plain))
    table = open_table(Path("t.xlsx"), compose(workbook).config.dataset)
    last = next(unparsed_cells(table, ["real"])).columns["real"].to_pylist()[-1]
    assert last in (3.875, "3.8750", "3,8750")


@in_each_format
def test_groups_are_named_where_the_lower_names_repeat(suffix):
    header = [
        ["id", "Sepal", None, "Petal", None, "Sales", None, "Place"],
        [None, "length", "width", "length", "width", 2020, 2021, "row", "bed"],
    ]
    rows = [[f"p{at}", at, 2.5, 3, 4, 5, 6, 7, 8] for at in range(6)]
    merged = ["A1:A2", "B1:C1", "D1:E1", "F1:G1", "H1:I1"]
    write_workbook(f"t.{suffix}", Sheet([*header, *rows], merged=merged))
    assert list(cells_of(f"t.{suffix}")) == [
        *("id", "Sepal length", "Sepal width", "Petal length", "Petal width"),
        *("Sales 2020", "Sales 2021", "row", "bed"),
    ]
    load_plain(["dataset=excel", f"dataset.path=t.{suffix}", "dataset.target=Sepal_length"])


def test_a_binary_workbook(clean):
    write_xlsb("t.xlsb", [["Customers"], *TABLE])
    assert content(["dataset.path=t.xlsb"]) == clean


def test_what_pandas_writes(clean):
    frame = pd.DataFrame(ROWS, columns=NAMES)
    frame.to_excel("index.xlsx", engine="openpyxl")
    frame.columns = pd.MultiIndex.from_arrays([list("aabbbc"), NAMES])
    frame.to_excel("groups.xlsx", engine="openpyxl")
    assert content(["dataset.path=index.xlsx"]) == content(["dataset.path=groups.xlsx"]) == clean


def test_header_and_skip_rows_settle_what_is_in_doubt():
    write_workbook("t.xlsx", [["a", "b"], [], [5, 9], [1, 2], [3, 4]])
    assert cells_of("t.xlsx", skip_rows=2) == {"0": ["5", "1", "3"], "1": ["9", "2", "4"]}
    assert cells_of("t.xlsx", skip_rows=2, header=True) == {"5": ["1", "3"], "9": ["2", "4"]}
    assert cells_of("t.xlsx", header=False)["0"] == ["a", "5", "1", "3"]


def test_a_larger_table_below_is_asked_about(clean):
    workbook = write_workbook("t.xlsx", [list("abcdef"), *[[1, 2, 3, 4, 5, 6]] * 3, [], *TABLE])
    refusal(workbook, "second, larger table from row 6 on. dataset.skip_rows=5")
    assert content([*workbook, "dataset.skip_rows=5"]) == clean


def test_the_last_samples_are_no_footnotes_for_lack_of_a_label():
    texts = ["Good", "Not what I had hoped for", "Overall a fine thing, and it came very soon too"]
    write_workbook("t.xlsx", [["text", "label"], *([text] for text in [*texts, "Note the size"])])
    assert cells_of("t.xlsx")["text"] == [*texts, "Note the size"]


WORDS = st.sampled_from(["red", "green", "dark blue"])
NUMBERS = st.integers(-999, 999)


@settings(
    max_examples=40,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    rows=st.lists(
        st.tuples(NUMBERS, st.none() | WORDS, st.none() | NUMBERS, st.none() | NUMBERS),
        min_size=1,
        max_size=12,
    ),
    gaps=st.sets(st.integers(0, 11), max_size=3),
    top=st.integers(0, 3),
    left=st.integers(0, 3),
    has_title=st.booleans(),
)
def test_no_sample_is_lost_wherever_the_table_lies(rows, gaps, top, left, has_title):
    names = ["first", "colour", "third", "fourth"]
    body = [line for at, row in enumerate(rows) for line in [[]] * (at in gaps) + [row]]
    above = [["A title"]] * has_title + [[]] * top
    write_workbook("t.xlsx", [*above, *shifted([names, *body], left)])
    columns = [
        ["" if cell is None else str(cell) for cell in one] for one in zip(*rows, strict=True)
    ]
    assert cells_of("t.xlsx") == dict(zip(names, columns, strict=True))


def with_formulas(path, rows):
    """`income` is a formula in these rows of the table."""
    table = each_row(lambda at, row: [*row[:2], f"={row[2]}+0" if at in rows else row[2], *row[3:]])
    return write_workbook(path, table)


def save_results(result):
    formula = re.compile(r"<f>([\d.]+)\+0</f><v ?(/>|></v>)")
    edit_member("t.xlsx", SHEET_XML, lambda xml: formula.sub(rf"<f>\1+0</f><v>{result}</v>", xml))


def test_formulas_give_their_saved_values(clean):
    workbook = with_formulas("t.xlsx", range(24))
    save_results(r"\1")
    assert content(workbook) == clean


@in_each_format
def test_formulas_without_values_are_never_blanks(suffix):
    workbook = with_formulas(f"t.{suffix}", range(24))
    refusal(workbook, "sheet Data, cell C2: the formula has no saved value")
    assert load_plain([*workbook, "dataset.drop=income"]).samples["train"] == 24
    workbook = with_formulas(f"one.{suffix}", [23])
    refusal(workbook, "cell C25: the formula has no saved value")
    skipping = [*workbook, "dataset.on_error=skip", "dataset.max_skipped=0.1"]
    assert epoch(load_plain(skipping).train)[0] == list(range(23))


def test_the_zeros_that_xlsxwriter_stores_are_no_values():
    workbook = with_formulas("t.xlsx", range(24))
    save_results("0")
    refusal(workbook, "cell C2: the formula has no saved value")


def test_an_error_is_no_class():
    table = each_row(lambda at, row: [*row[:-1], "#REF!" if at == 3 else row[-1]])
    data = load_plain(write_workbook("t.xlsx", table))
    assert (data.classes, data.samples["train"]) == (["leave", "stay"], 23)


def test_a_message_names_the_sheet_and_the_row():
    table = each_row(lambda at, row: [*row[:2], "lots" if at == 3 else row[2], *row[3:]])
    refusal(write_workbook("t.xlsx", [[], [], *table]), "t.xlsx, sheet Data, row 7, column income")


def test_charts_and_formatted_blanks_are_passed_over(clean):
    write_workbook("t.xlsx", TABLE)
    workbook = openpyxl.load_workbook("t.xlsx")
    chart = BarChart()
    chart.add_data(Reference(workbook["Data"], 3, 1, 3, 25))
    workbook.create_chartsheet("Chart", 0).add_chart(chart)
    workbook["Data"]["XFD1048576"].font = Font(bold=True)
    workbook.save("t.xlsm")
    assert content(["dataset.path=t.xlsm"]) == clean
    refusal(["dataset.path=t.xlsm", "dataset.sheet=0"], "sheet Chart holds no rows")


def test_of_several_sheets_one_is_asked_for():
    sheets = {"2023": TABLE[:11], "1": TABLE[:13], "01": TABLE[:15], "2024": [NAMES, *ROWS[10:]]}
    workbook = write_workbook("t.xlsx", sheets)
    refusal(workbook, "several sheets: 2023 (10 rows), 1 (12 rows)")
    refusal([*workbook, "dataset.sheet=2025"], "matches no sheet")
    for setting, count in {"2023": 10, "01": 14, "0": 10, "-1": 14, "20*": 24}.items():
        assert load_plain([*workbook, f"dataset.sheet={setting}"]).samples["train"] == count


def test_the_target_tells_the_sheet_and_the_choice_is_said(cli):
    other = [["x", "z", "w", "y"], *([at, at % 5, at % 7, at % 2] for at in range(30))]
    write_workbook("t.xlsx", {"Other": other, "Shop": TABLE})
    _, printed = cli("check", "dataset.path=t.xlsx", "dataset.target=outcome")
    assert "Recognised t.xlsx as dataset=excel" in printed
    assert "Sheet Shop; not read: Other (dataset.sheet). The table is A1:F25" in printed


def test_sheets_and_files_are_parts_by_their_names():
    parts = {"Test": TABLE[:5], "Notes": NOTES, "train": TABLE, "validation": TABLE[:7]}
    expected = {"train": 24, "val": 6, "test": 4, "skipped": 0}
    assert feedline.load(write_workbook("t.ods", parts)).samples == expected
    for name, rows in {"train.xlsx": TABLE, "val.xls": TABLE[:7], "test.ods": TABLE[:5]}.items():
        write_workbook(f"set/{name}", rows)
    Path("set/~$train.xlsx").write_bytes(b"\x03Ann")
    Path("set/.~lock.test.ods#").write_text("Ann")
    assert feedline.load(["dataset.path=set"]).samples == expected


def test_a_folder_of_workbooks_is_one_table_unless_it_has_others():
    write_csv(TABLE[:11], name="1.csv")
    write_csv([NAMES, *ROWS[10:]], name="2.csv")
    write_workbook("set/1.xlsx", TABLE[:11])
    write_workbook("set/2.xlsx", [["More"], NAMES, *ROWS[10:]])
    assert content(["dataset.path=set"]) == content(["dataset=csv", "dataset.path=?.csv"])
    write_csv(TABLE[:9], name="set/rows.csv")
    assert load_plain(["dataset.path=set"]).samples["train"] == 8


def test_a_file_is_read_as_what_it_is(clean):
    rows = "".join(f"<tr>{''.join(f'<td>{cell}&nbsp;' for cell in row)}" for row in ROWS)
    header = (
        "<tr><th rowspan=2>city<th rowspan=2>joined<th colspan=3>Measured<th rowspan=2>outcome"
        "<tr><th>income<th>rate<th><b>visits</b>"
    )
    Path("page.xls").write_text(f"<html><h1>Hi</h1><table>{header}{rows}</table>", "utf-8")
    write_csv(TABLE, name="text.xls")
    write_workbook("t.xlsx", TABLE)
    Path("t.xlsx").rename("download")
    assert content(["dataset.path=page.xls"]) == clean
    assert content(["dataset=excel", "dataset.path=text.xls"]) == clean
    assert content(["dataset=csv", "dataset.path=download"]) == clean
    Path("page.xls").write_text("<html>Please log in")
    refusal(["dataset.path=page.xls"], "a web page without a table")


@in_each_format
def test_a_cut_or_empty_file_is_refused(suffix):
    workbook = write_workbook(f"t.{suffix}", TABLE)
    whole = Path(f"t.{suffix}").read_bytes()
    for size in (10, 600, len(whole) // 2):
        Path(f"t.{suffix}").write_bytes(whole[:size])
        refusal(workbook, "damaged or cut short")
    refusal(write_workbook(f"empty.{suffix}", {"A": [], "B": []}), "holds no rows")


def test_a_password_is_named():
    write_workbook("plain.xls", TABLE)
    compound = Path("plain.xls").read_bytes()
    # With a password, an xlsx is a compound file too, and an xls has one more record.
    old, new = (
        name.ljust(20, "\0").encode("utf-16-le") for name in ("Workbook", "EncryptedPackage")
    )
    Path("t.xlsx").write_bytes(compound.replace(old, new))
    Path("t.xls").write_bytes(compound.replace(b"\xe1\0\x02\0", b"\x2f\0\x02\0", 1))
    write_workbook("t.ods", TABLE)
    encrypted = "<manifest:encryption-data/></manifest:manifest>"
    edit_member(
        "t.ods", "META-INF/manifest.xml", lambda xml: xml.replace("</manifest:manifest>", encrypted)
    )
    for name in ("t.xlsx", "t.xls", "t.ods"):
        refusal(["dataset=excel", f"dataset.path={name}"], "protected by a password")


@pytest.mark.parametrize("stray", ["XFD1048576", "BZ1000000"])
def test_a_stray_cell_far_away_is_refused_before_it_fills_the_memory(stray):
    workbook = openpyxl.Workbook()
    for row in TABLE:
        workbook.active.append(row)
    workbook.active[stray] = "x"
    workbook.save("t.xlsx")
    refusal(["dataset=excel", "dataset.path=t.xlsx"], f"it reaches to {stray}")


def test_a_stray_cell_in_an_xls_is_refused_too():
    rows = [*TABLE, *[[]] * 65_510, [*[None] * 255, "x"]]
    refusal(write_workbook("t.xls", rows), "it reaches to IV65536")


def test_a_header_of_errors_names_no_column():
    write_workbook("t.xlsx", [["#N/A", "#N/A"], [1, 2], [3, 4]])
    assert cells_of("t.xlsx", header=True, skip_rows=0) == {
        "Unnamed: 0": ["1", "3"],
        "Unnamed: 1": ["2", "4"],
    }


@pytest.mark.parametrize(
    ("added", "expected"),
    [
        ('<table:table-row table:number-rows-repeated="999999">{cell}', "it reaches to BR"),
        ('<table:table-row table:number-rows-repeated="99999999999">{cell}', "would take"),
        ('<table:table-row table:number-rows-repeated="many">{cell}', "cannot be read"),
        ("<table:table-row>{blanks}", "repeated texts"),
    ],
)
def test_repeats_in_an_ods_are_counted_first(added, expected):
    row = added.format(
        cell='<table:table-cell table:number-columns-repeated="70" office:value-type="float" '
        'office:value="1"/>',
        blanks='<table:table-cell office:value-type="string"><text:p>'
        '<text:s text:c="2000000000"/></text:p></table:table-cell>',
    )
    workbook = write_workbook("t.ods", TABLE)
    end = "</table:table>"
    edit_member(
        "t.ods", "content.xml", lambda xml: xml.replace(end, f"{row}</table:table-row>{end}")
    )
    refusal(workbook, expected)


def test_an_ods_may_repeat_its_blank_rows_to_the_end(clean):
    workbook = write_workbook("t.ods", TABLE)
    blanks = (
        '<table:table-row table:number-rows-repeated="1048551">'
        '<table:table-cell table:number-columns-repeated="16384"/></table:table-row></table:table>'
    )
    edit_member("t.ods", "content.xml", lambda xml: xml.replace("</table:table>", blanks))
    assert content(workbook) == clean


def test_what_a_small_xlsx_expands_to_is_limited():
    limit = "dataset.max_record_bytes=1000000"
    workbook = write_workbook("t.xlsx", [["text", "y"], *[[0, 1]] * 50], limit)
    edit_member("t.xlsx", SHEET_XML, lambda xml: xml.replace('t="n"><v>0<', 't="s"><v>0<'))
    with ZipFile("t.xlsx", "a") as archive:
        archive.writestr("xl/sharedStrings.xml", f"<sst><si><t>{'word ' * 6000}</t></si></sst>")
    refusal(workbook, "repeated texts")
    write_workbook("t.xlsx", TABLE)
    with ZipFile("t.xlsx", "a", ZIP_DEFLATED) as archive:
        archive.writestr("xl/media/zeros", bytes(2**23))
    refusal(workbook, "unpacks to more than")


def test_a_run_goes_from_one_container_to_the_other(cli):
    short = ["trainer.max_epochs=2", "loader.num_workers=0"]
    of_csv = feedline.train([*write_csv([["A title"], *TABLE], "dataset.skip_rows=1"), *short])
    sheets = {"Old": TABLE[:15], "New": LAYOUTS["groups"]}
    of_sheet = feedline.train([*write_workbook("t.xlsx", sheets, "dataset.sheet=New"), *short])
    assert of_sheet.metrics == of_csv.metrics
    inputs = [row[:-1] for row in TABLE]
    write_csv(inputs, name="new.csv")
    write_workbook("new.ods", {"Notes": NOTES, "Rows": inputs})
    write_workbook("parts.xls", {"train": TABLE[:5], "test": inputs})
    expected = of_sheet.predict("new.csv")
    for run in (of_csv, of_sheet):
        for name in ("new.ods", "parts.xls"):
            pd.testing.assert_frame_equal(run.predict(name), expected)
    assert of_sheet.evaluate("t.xlsx")["samples"] == 24
    assert of_csv.evaluate("t.xlsx", ["dataset.sheet=Old"])["samples"] == 14
    with pytest.raises(FeedlineError, match="several sheets"):
        of_csv.predict("t.xlsx")
    write_workbook("like.xlsx", [["id", "outcome"], *([at, "stay"] for at in range(24))])
    status, printed = cli("predict", f"run={of_csv.folder}", "input=new.ods", "like=like.xlsx")
    assert status == 0, printed
    assert pd.read_csv("submission.csv")["outcome"].tolist() == expected["prediction"].tolist()


def test_the_built_in_sample_is_that_of_the_csv():
    assert content(["dataset=excel"]) == content(["dataset=csv"])


def test_a_workbook_labels_images():
    Path("set/images").mkdir(parents=True)
    rows = [["file", "label"]]
    for at, (image, label) in enumerate(zip(*labelled_images(12), strict=True)):
        Image.fromarray(image).save(f"set/images/{at}.png")
        rows.append([f"{at}.png", "abc"[label]])
    write_workbook("set/labels.xlsx", [["My photos"], [], *shifted(rows, 1), [], ["Taken in May"]])
    found = [content([f"dataset.path={path}"]) for path in ("set", "set/labels.xlsx")]
    write_csv(rows, name="set/labels.csv")
    assert found == [content(["dataset.path=set"])] * 2


def test_the_energy_workbook(public):
    path = public / "xlsx_energy/ENB2012_data.xlsx"
    frame = pd.read_excel(path, engine="openpyxl").dropna(how="all").dropna(axis=1, how="all")
    frame.to_csv("energy.csv", index=False)
    assert content([f"dataset.path={path}"]) == content(["dataset.path=energy.csv"])
