"""Past a limit, a table is refused, and memory stays near the size of what was read."""

import gzip
import tracemalloc
from pathlib import Path

import pytest
from helpers import load_plain, parcels, refusal, text_table

ROWS = b"x,y\n" + b"1.5,%b\n" % (b"a" * 500) * 2500
JSON = ["dataset=json", "dataset.path=t.json"]
MEGABYTE = 2**20


@pytest.mark.parametrize("before", [b"", ROWS], ids=["first", "later"])
@pytest.mark.parametrize(
    ("filler", "megabytes", "expected"),
    [(b"x", 48, "dataset.max_record_bytes"), (b",", 8, "dataset.max_columns")],
)
def test_a_huge_line_is_refused(before, filler, megabytes, expected):
    overrides = text_table(gzip.compress(before + filler * megabytes * MEGABYTE + b"1\n", 1))
    tracemalloc.start()
    try:
        refusal(overrides, expected)
        assert tracemalloc.get_traced_memory()[1] < 150 * MEGABYTE
    finally:
        tracemalloc.stop()


def test_a_long_cell_of_words_is_one_cell():
    frame = parcels(
        24, note=[f"{row} " + "word, " * (150_000 if row == 1 else 5) for row in range(24)]
    )
    assert load_plain(text_table(frame.to_csv(index=False))).samples["train"] == 24


@pytest.mark.parametrize(
    "text",
    [
        '{"a":' * 5000 + "1" + "}" * 5000,
        "[" + '{"a":' * 5000 + "1" + "}" * 5000 + "]",
        "[" + '{"a":' * 150 + "1" + "}" * 150 + "]",
        "[" * 100_000,
        '{"a": 1, "b": 2}\n{"a":' + "[" * 5000 + "\n",
    ],
    ids=["object", "array", "array below the stack's limit", "brackets", "line"],
)
def test_deep_json_is_refused(text):
    Path("t.json").write_text(text)
    refusal(JSON, "nested more than 100 levels")


@pytest.mark.parametrize(
    "text", ['[{"a": "' + "x" * 9000, '{"a": "' + "x" * 9000 + '"}'], ids=["item", "object"]
)
def test_a_huge_json_record_is_refused(text):
    Path("t.json").write_text(text)
    refusal([*JSON, "dataset.max_record_bytes=5000"], "dataset.max_record_bytes")


def test_a_class_with_thousands_of_digits_sorts_last():
    names = ["2", "010", "9" * 5000, "c"]
    assert load_plain([], dataset=parcels(kind=names[::-1])).classes == names


@pytest.mark.parametrize("start", ['[{"a": [', '{"a": 1}\n{"a": ['], ids=["item", "line"])
def test_a_json_record_with_too_many_values_is_not_parsed(start):
    Path("t.json").write_text(start + "1," * 9000)
    refusal([*JSON, "dataset.max_columns=100"], "more than 1,000 commas")
