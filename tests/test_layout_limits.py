"""Folders and lists that are too deep, too long or endless are refused, and soon."""

import errno
import gzip
import os
import re
import time
from pathlib import Path

import pytest
from helpers import needs_posix, write_file
from hypothesis import given
from hypothesis import strategies as st
from layout_helpers import images, recognised, sources

from feedline import FeedlineError, list_files
from feedline.data.formats.lists.text.separators import split_lines
from feedline.files import system
from feedline.files.listing import existing_path


@pytest.mark.parametrize(
    ("name", "path"),
    [("imagefolder", "d"), ("segmentation", "d"), ("mapfile", "d"), ("mapfile", "d/**/*.txt")],
)
def test_folders_are_nested_at_most_100_deep(name, path):
    images("d/b/{}.png", "d/" + "a/" * 110 + "{}.png", count=1)
    recognised("d")
    with pytest.raises(FeedlineError, match="more than 100 levels deep") as caught:
        sources(name, path)
    assert len(str(caught.value)) < 100


@needs_posix
def test_a_path_that_cannot_be_followed_is_named():
    Path("knot").symlink_to("knot")
    with pytest.raises(FeedlineError, match=r"knot cannot be reached: .*leads back to itself"):
        sources("imagefolder", "knot")
    with pytest.raises(FeedlineError, match="name too long"):
        sources("imagefolder", "x" * 300)


def test_a_glob_is_reached_where_the_system_refuses_its_name(monkeypatch):
    write_file("d/t.csv", "")
    real_stat = Path.stat

    def stat_as_on_windows(path, **options):
        if "*" not in path.name:
            return real_stat(path, **options)
        error = OSError(errno.EINVAL, "The filename syntax is incorrect")
        error.winerror = 123
        raise error

    monkeypatch.setattr(Path, "stat", stat_as_on_windows)
    assert list_files(existing_path("d/*.csv", "dataset.path")) == [Path("d/t.csv")]


@needs_posix
def test_a_glob_does_not_follow_links_in_circles():
    write_file("d/a/t.csv", "")
    write_file("d/t.csv", "")
    for link in ("d/one", "d/two"):
        Path(link).symlink_to(".")
    assert list_files(Path("d/**/*.csv")) == [Path("d/a/t.csv"), Path("d/t.csv")]


@needs_posix
def test_links_that_multiply_the_ways_to_a_folder_are_refused(monkeypatch):
    monkeypatch.setattr("feedline.files.listing._MOST_WAYS_TO_A_FOLDER", 20)
    for level in range(30):
        Path(f"d/{level}").mkdir(parents=True)
        for link in "ab":
            Path(f"d/{level}/{link}").symlink_to(f"../{level + 1}")
    with pytest.raises(FeedlineError, match="ways"):
        sources("imagefolder", "d")


@pytest.mark.parametrize("above", ["", "0.png cat\n" * 3, '{"file": "0.png", "label": 1}\n'])
def test_a_line_has_at_most_4_mib(above):
    images("{}.png", count=1)
    write_file("map.txt", above + "a, " * 2**21)
    with pytest.raises(FeedlineError, match=r"line [124] is longer than 4 MiB"):
        sources("mapfile", "map.txt")


def test_json_has_limits_on_its_size_and_its_depth(monkeypatch):
    for text in ("[" * 5000, '{"a":' * 5000, '{"file": "0.png"}\n' + "[" * 5000):
        write_file("map.json", text)
        with pytest.raises(FeedlineError, match="more than 100 levels"):
            sources("mapfile", "map.json")
    monkeypatch.setattr("feedline.data.formats.lists.list_text._MOST_DOCUMENT_CHARACTERS", 2**20)
    Path("map.json").write_bytes(gzip.compress(b"[" + b'"a",\n' * 2**19))
    with pytest.raises(FeedlineError, match="larger than 1 MiB"):
        sources("mapfile", "map.json")


@pytest.mark.parametrize("piece", [" ", "a, ", '" ', ".png ", "a/", "é/"])
def test_a_long_line_takes_time_in_proportion(piece):
    images("{}.png", count=1)
    write_file("map.txt", "x" + piece * 30_000 + " y z\n")
    start = time.process_time()
    with pytest.raises(FeedlineError):
        sources("mapfile", "map.txt")
    assert time.process_time() - start < 2


@given(st.text('ab ,"\t', min_size=1, max_size=12))
def test_the_last_word_is_cut_where_a_search_from_the_front_cuts_it(line):
    match = re.fullmatch(r'(.+?)\s+("[^"]*"|\S+(?:(?<=,)\s+\S+)*)', line.strip())
    cells = [piece.strip().strip('"') for piece in (match.groups() if match else [line])]
    expected = [cells] if cells[0].strip(",;") else []
    assert [row.cells for row in split_lines(line, "last word")] == expected


def test_recognising_a_large_tree_lists_few_of_its_folders(monkeypatch):
    images(*(f"d/{name}/{{}}.png" for name in range(60)), count=1)
    monkeypatch.setattr("feedline.files.survey._ENOUGH_ENTRIES", 10)
    listed, scan = set(), system.scan_folder

    def recording(folder, most=None):
        listed.add(os.fspath(folder))
        assert most is not None or os.fspath(folder) == "d"
        return scan(folder, most)

    monkeypatch.setattr(system, "scan_folder", recording)
    assert recognised("d") == ["imagefolder"]
    assert len(listed) < 15
