"""Tells, from a few names and first lines, whether a path holds texts, and in which layout."""

import re
from itertools import islice
from pathlib import Path

from feedline.config.schema import DatasetConfig
from feedline.data.formats.infer.prose import are_wordy, is_free_text
from feedline.data.formats.layouts.boxes.yolo.description import is_description
from feedline.data.formats.tables.opening import TABLE_SUFFIXES
from feedline.data.formats.tables.text.pieces import TextFile
from feedline.data.formats.texts.documents import folders_with_texts, is_remark, is_text_name
from feedline.data.formats.texts.lines import are_quoted, have_stray_quotes
from feedline.data.formats.texts.opening import TabbedRows, layout_of, sample_lines, table_format
from feedline.errors import FeedlineError
from feedline.files.listing import list_files
from feedline.files.names.parts import part_in
from feedline.files.survey import survey
from feedline.files.system import file_size, is_file, is_folder

_LINES_SUFFIXES = (".tsv", ".tab", ".train", ".valid", ".dev", ".test", ".ft", ".label")
_OWN_KEYS = {"layout", "header"}
_DEPTH = 4
_FILES_LOOKED_AT = 2000
_FILES_OPENED = 8
_START_CHARACTERS = 2**16
#: A file of labelled lines among other files has at least this many. A short text may have a tab.
_FEWEST_LINES = 3
#: A larger file is a corpus, and no single text.
_LARGEST_DOCUMENT = 2**20


def holds_texts(config: DatasetConfig) -> bool:
    """Whether the path holds labelled lines or class folders of texts; without a target, any.

    Whatever has further columns, or quotes as a CSV has them, is left to the readers of tables.
    """
    if config.options.keys() - _OWN_KEYS or config.window or config.text == []:
        return False
    try:
        path = config.paths()["train"]
        files = _some_files(path)
        texts = [file for file in files if may_hold_lines(file)]
        if is_file(path):
            texts = [] if is_named_like_table(path) or is_description(path) else files
        if 2 * len(texts) <= len(files) or any(map(is_named_like_table, files)):
            return False
        if holds_documents(path, config):
            starts = [_first_lines(file, config) for file in _spread(_documents(path))]
            has_labels = len(folders_with_texts(path)) > 1 or not config.has_target
            has_words = _are_words([line for lines in starts for line in lines])
            return has_labels and has_words and not any(map(_is_delimited, starts))
        return _are_lines_of_text(texts[0], config)
    except FeedlineError:
        return False


def holds_documents(path: Path, config: DatasetConfig) -> bool:
    """Whether each file is one text, and not each line."""
    if is_file(path):
        return False
    files = _some_files(path)
    loose = [file for file in files if file.parent == path and may_hold_lines(file)]
    documents = _documents(path)
    if not documents or any(_has_labelled_lines(file, config) for file in loose[:_FILES_OPENED]):
        return False
    if all(_has_labelled_lines(file, config) for file in _spread(documents)):
        return False
    if folders_with_texts(path):
        return True
    are_parts = len(documents) <= _FILES_OPENED and any(
        part_in(file.name) == "train" for file in documents
    )
    return not are_parts and max(map(file_size, _spread(documents))) <= _LARGEST_DOCUMENT


def is_named_like_table(file: Path) -> bool:
    """A .tsv file may hold labelled lines, and a stray .db file makes no corpus a table."""
    name = file.name.lower().removesuffix(".gz")
    return name.endswith(TABLE_SUFFIXES["csv"] + TABLE_SUFFIXES["json"]) and not name.endswith(
        ".tsv"
    )


def may_hold_lines(file: Path) -> bool:
    name = file.name.lower().removesuffix(".gz")
    return is_text_name(name) or name.endswith(_LINES_SUFFIXES)


def _some_files(path: Path) -> list[Path]:
    """A few of each folder, so that a large class hides no other."""
    if not is_folder(path):
        return list_files(path)[:_FILES_LOOKED_AT]
    files = (
        path.joinpath(*names, name)
        for names, inside in survey(path, _DEPTH)
        for name in inside[: _FILES_LOOKED_AT // _FILES_OPENED]
        if not is_remark(name)
    )
    return list(islice(files, _FILES_LOOKED_AT))


def _documents(path: Path) -> list[Path]:
    """Beside class folders, loose files are lists and descriptions."""
    files = [file for file in _some_files(path) if is_text_name(file.name)]
    return [file for file in files if file.parent != path] or files


def _spread(files: list[Path]) -> list[Path]:
    return files[:: len(files) // _FILES_OPENED + 1]


def _first_lines(file: Path, config: DatasetConfig) -> list[str]:
    """A wrong encoding is passed over here, so that the reader can name the line."""
    text = TextFile.from_config(file, config).start(_START_CHARACTERS)
    lines = [] if "\0" in text else sample_lines(text)
    is_cut = len(text) == _START_CHARACTERS and len(lines) > 1
    return lines[:-1] if is_cut else lines


def _has_labelled_lines(file: Path, config: DatasetConfig) -> bool:
    try:
        lines = _first_lines(file, config)
    except FeedlineError:
        return False  # Reading it will say what is wrong.
    return len(lines) >= _FEWEST_LINES and layout_of(lines) != "plain"


def _are_lines_of_text(file: Path, config: DatasetConfig) -> bool:
    if table_format(file, config):
        return False
    lines = _first_lines(file, config)
    layout = layout_of(lines)
    if layout == "fasttext":
        return True
    if layout == "first_word":
        return _are_words(lines) and not _is_delimited(lines)
    if layout == "plain":
        is_prose = are_wordy(lines) and _are_words(lines) and not _is_delimited(lines)
        return is_prose and not config.has_target
    columns = TabbedRows.of(lines, "auto").columns
    text_count = sum(map(are_wordy, columns))
    if text_count > 2 or len(columns) - text_count > 1 or not any(map(is_free_text, columns)):
        return False
    if have_stray_quotes(lines):
        # A quote that opens a cell of several lines is followed by a line that is no sample.
        return all("\t" in line for line in lines)
    return ".tsv" not in file.name.lower() and not are_quoted(lines)


def _are_words(lines: list[str]) -> bool:
    """Rows of measurements, or of boxes, are mostly digits."""
    text = "".join("".join(lines).split())
    return 4 * sum(map(str.isdigit, text)) < len(text)


def _is_delimited(lines: list[str]) -> bool:
    """Whether nearly all lines have the same number of one mark, as the rows of a table do."""
    if len(lines) < 2 * _FEWEST_LINES:
        return False
    for mark in ",;|\t":
        counts = [re.sub(r'"[^"]*"', "", line).count(mark) for line in lines]
        if counts[0] and counts.count(counts[0]) >= 0.9 * len(lines):
            return True
    widths = {len(line.split()) for line in lines}
    return len(widths) == 1 and widths != {1} and any(map(str.isdigit, lines[-1]))
