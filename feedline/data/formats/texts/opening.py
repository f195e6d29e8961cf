"""Opens a file of lines with the reader that its first lines call for."""

from collections import Counter
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Literal, Self

from feedline.config.schema import Auto, DatasetConfig
from feedline.data.formats.tables.column_names import made_distinct
from feedline.data.formats.tables.columns.evidence import FEWEST_TO_JUDGE
from feedline.data.formats.tables.opening import table_kind
from feedline.data.formats.tables.text.pieces import TextFile
from feedline.data.formats.texts.first_words import (
    FirstWordLines,
    begin_with_labels,
    split_first_word,
)
from feedline.data.formats.texts.lines import (
    FastTextLines,
    LineTable,
    PlainLines,
    TabbedLines,
    are_quoted,
    have_fasttext_labels,
    have_tabs,
    split_lines,
    unquoted,
)
from feedline.data.formats.texts.roles import (
    LABEL,
    TEXT,
    Roles,
    are_class_numbers,
    is_header,
    names_as_trained,
    training_roles,
)
from feedline.data.targets.stored import parse_number
from feedline.errors import FeedlineError, listing

Layout = Literal["auto", "files", "tabs", "fasttext", "first_word", "plain"]
_LINES_LOOKED_AT = 4000
_MOST_TITLES = 4
#: Any other kind of table is read by the format of its name.
_FORMAT_OF_KIND = {"text": None, "arff": "csv", "workbook": "excel"}


@dataclass(frozen=True)
class OpenedLines:
    table: LineTable
    roles: Roles
    #: Whether the labels are classes even where they look like numbers.
    has_classes: bool = False


@dataclass(frozen=True)
class TabbedRows:
    """Some lines that have the usual number of tabs, by column."""

    header: list[str] | None
    columns: list[list[str]]
    #: The titles and the header.
    headings: list[list[str]]
    is_quoted: bool

    @classmethod
    def of(cls, lines: list[str], header: Auto | bool) -> Self:
        is_quoted = are_quoted(lines)
        rows = [list(map(unquoted if is_quoted else str.strip, line.split("\t"))) for line in lines]
        widths = Counter(map(len, rows))
        width = max(widths, key=lambda count: (widths[count], -count))
        rows = [row for row in rows if len(row) == width or row is rows[0]]
        # Some programs end every line with a tab.
        while width > 1 and not any(cell for row in rows for cell in row[width - 1 : width]):
            width -= 1
        rows = [(row + [""] * width)[:width] for row in rows]
        titles = [] if header is False else _titles(rows)
        first, *others = rows[len(titles) :]
        below = [[row[at] for row in others] for at in range(width)]
        if header is True or (header == "auto" and is_header(first, below)):
            return cls(first, below, [*titles, first], is_quoted)
        columns = [[cell, *cells] for cell, cells in zip(first, below, strict=True)]
        return cls(None, columns, titles, is_quoted)

    @property
    def names(self) -> list[str] | None:
        return None if self.header is None else list(made_distinct(self.header))


def _titles(rows: list[list[str]]) -> list[list[str]]:
    """A spreadsheet pads a title with tabs. It would pass for a class of one empty text."""
    counts = Counter(cell for row in rows for cell in row)

    def is_title(row: list[str]) -> bool:
        filled = [cell for cell in row if cell]
        return len(filled) == 1 and counts[filled[0]] == 1 and parse_number(filled[0]) is None

    is_judged = len(rows) >= FEWEST_TO_JUDGE and len(rows[0]) > 1
    return list(takewhile(is_title, rows[:_MOST_TITLES])) if is_judged else []


def sample_lines(text: str) -> list[str]:
    """The first lines that are not blank, and others from all over, since it may be sorted."""
    lines = [line for line in split_lines(text) if line.strip()]
    top = _MOST_TITLES + 1
    return lines[:top] + lines[top :: len(lines) // _LINES_LOOKED_AT + 1]


def layout_of(lines: list[str], *, expects_first_words: bool = False) -> Layout:
    if have_fasttext_labels(lines):
        return "fasttext"
    if have_tabs(lines):
        return "tabs"
    return "first_word" if begin_with_labels(lines, are_expected=expects_first_words) else "plain"


def table_format(path: Path, config: DatasetConfig) -> str | None:
    """The `dataset=` for a file whose first bytes show that it holds no mere lines."""
    kind = table_kind(path, config)
    return _FORMAT_OF_KIND.get(kind, kind)


def open_lines(
    path: Path,
    config: DatasetConfig,
    trained: Roles | None,
    layout: Layout,
    header: Auto | bool,
    *,
    expects_first_words: bool = False,
) -> OpenedLines:
    """With the roles of the training data, the columns get the names that they have there."""
    if layout == "auto" and (choice := table_format(path, config)):
        raise FeedlineError(
            f"{path} is a table, not lines of text. Use dataset={choice}, or set dataset.layout."
        )
    file = TextFile.from_config(path, config)
    lines = sample_lines(file.head())
    if not lines:
        raise FeedlineError(f"{path} holds no text.")
    if layout == "auto":
        layout = layout_of(lines, expects_first_words=expects_first_words)
    if layout == "tabs":
        return _open_tabbed(file, TabbedRows.of(lines, header), config, trained)
    if trained and len(trained.texts) > 1:
        raise FeedlineError(
            f"The run takes {listing(trained.texts)}, but {path} has one text on each line. "
            "Put a tab between the texts."
        )
    text = trained.texts[0] if trained else TEXT
    if layout == "plain":
        return OpenedLines(
            PlainLines(file, text, has_header=header is True), Roles([text], [text], None)
        )
    label = (trained and trained.label) or LABEL
    roles = Roles([label, text], [text], label)
    if layout == "first_word":
        are_classes = are_class_numbers(label, [split_first_word(line)[0] for line in lines])
        return OpenedLines(FirstWordLines(file, label, text), roles, are_classes)
    return OpenedLines(FastTextLines(file, label, text), roles, has_classes=True)


def _open_tabbed(
    file: TextFile, rows: TabbedRows, config: DatasetConfig, trained: Roles | None
) -> OpenedLines:
    if trained:
        names = names_as_trained(rows.names, rows.columns, trained, file.path)
        roles = Roles(names, trained.texts, trained.label if trained.label in names else None)
    else:
        roles = training_roles(rows.names, rows.columns, config, file.path)
    has_classes = roles.label is not None and are_class_numbers(
        roles.label, rows.columns[roles.names.index(roles.label)]
    )
    # A lone text keeps its further tabs.
    ends_in_a_pair = len(roles.texts) > 1 and roles.names[-1] in roles.texts
    table = TabbedLines(
        file,
        roles.names,
        roles.texts,
        rows.headings,
        is_quoted=rows.is_quoted,
        may_have_further_fields=ends_in_a_pair and rows.header is None,
    )
    return OpenedLines(table, roles, has_classes)
