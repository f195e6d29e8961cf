"""Tells from some rows which columns hold the texts and the label, and if there is a header."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Self

from feedline.config.schema import DatasetConfig
from feedline.data.formats.infer.prose import are_wordy
from feedline.data.formats.tables.column_names import find_column, find_optional_column
from feedline.data.formats.tables.columns import saved
from feedline.data.formats.tables.columns.evidence import FEWEST_TO_JUDGE
from feedline.data.formats.tables.columns.kinds import TextColumn
from feedline.data.formats.tables.columns.mixed.free_text import word_counts
from feedline.data.formats.tables.columns.roles import may_be_label
from feedline.data.targets.stored import parse_number
from feedline.errors import FeedlineError, listing

TEXT, LABEL = "text", "label"
_TEXT_NAME = re.compile(
    r"(?i)(text|sentence|sent|question|query|review|message|tweet|comment|content|title|body|phrase"
    r"|premise|hypothesis|文本|内容)[ _]?[12ab]?"
)
_LABEL_NAME = re.compile(r"(?i)category|sentiment|intent|topic|score|rating|similarity|标签|类别")
_ID_NAME = re.compile(r"(?i)(.*[\W_]|[qs])?(id|idx|index)\d?")
_MOST_WORDS_IN_A_NAME = 3
#: The cells of some rows, for each column.
Columns = Sequence[Sequence[str]]


@dataclass(frozen=True)
class Roles:
    #: Of all columns, in their order.
    names: list[str]
    texts: list[str]
    label: str | None

    @classmethod
    def of_run(cls, inferred: object) -> Self | None:
        """None unless the run was trained on columns, and its inputs are all texts."""
        if not isinstance(inferred, dict) or not saved.is_of_a_table(inferred):
            return None
        columns = saved.read_columns(inferred)
        inputs = [column for column in columns if not column.is_target]
        targets = [column.name for column in columns if column.is_target]
        if not all(isinstance(column, TextColumn) for column in inputs):
            return None
        label = targets[0] if len(targets) == 1 else None
        return cls(saved.read_names(inferred), [column.name for column in inputs], label)


class _Holds(Enum):
    TEXTS = auto()
    LABELS = auto()
    #: Or nothing at all.
    IDS = auto()


def is_header(first: Sequence[str], below: Columns) -> bool:
    """A name is short, does not come again, and is well known or unlike the cells below it."""
    pairs = list(zip(first, below, strict=True))
    for name, cells in pairs:
        is_repeated = bool(name) and 100 * cells.count(name) > len(cells)
        if is_repeated or word_counts([name])[0] > _MOST_WORDS_IN_A_NAME or _are_numbers([name]):
            return False
    if any(_TEXT_NAME.fullmatch(name) or _is_label_name(name) for name in first if len(name) > 1):
        return True
    are_identifiers = all(name.isidentifier() and name.isascii() for name in first)
    return any(
        (bool(name) and _are_numbers(cells))
        or (are_identifiers and 0 < FEWEST_TO_JUDGE * len(set(cells)) <= len(cells))
        for name, cells in pairs
    )


def training_roles(
    header: list[str] | None, columns: Columns, config: DatasetConfig, place: object
) -> Roles:
    """`dataset.target` and `dataset.text` decide, by a name or a position, or else the cells do."""
    holds = _what_columns_hold(header, columns)
    texts, labels = _places(holds, _Holds.TEXTS), _places(holds, _Holds.LABELS)
    names = header or _made_up_names(len(columns), texts, labels[:1])

    def place_of(wanted: str, key: str) -> int:
        return names.index(find_column(wanted, names, key))

    spoken_for = {place_of(wanted, "dataset.drop") for wanted in config.drop}
    for_split = {find_optional_column(wanted, names) for wanted in config.split_columns}
    spoken_for |= {at for at, name in enumerate(names) if name in for_split}
    if isinstance(config.text, list) and config.text:
        texts = [place_of(wanted, "dataset.text") for wanted in config.text]
        labels = [at for at in range(len(names)) if at not in texts and holds[at] is not _Holds.IDS]
    labels = _likeliest([at for at in labels if at not in spoken_for], header)
    if config.has_target and config.target is not None:
        labels = [place_of(config.target, "dataset.target")]
    elif config.has_target and len(labels) > 1:
        raise FeedlineError(
            f"In {place}, the label may be in the columns {listing(labels)}, counted from 0. "
            f"Say which: dataset.target={labels[0]}"
        )
    others = [at for at in range(len(names)) if at not in (*spoken_for, *labels[:1])]
    texts = [at for at in texts if at in others] or others
    names = header or _made_up_names(len(columns), texts, labels[:1])
    return Roles(names, [names[at] for at in texts], names[labels[0]] if labels else None)


def names_as_trained(
    header: list[str] | None, columns: Columns, trained: Roles, place: object
) -> list[str]:
    """The columns' names, where those of the texts and the label are the training data's."""
    holds = _what_columns_hold(header, columns)
    texts, labels = _places(holds, _Holds.TEXTS), _places(holds, _Holds.LABELS)
    names = list(header or map(str, range(len(columns))))
    named = [find_optional_column(name, header or []) for name in trained.texts]
    if all(named) and not any(map(str.isdecimal, trained.texts)):
        texts = [names.index(name) for name in named if name]
    elif len(texts) != len(trained.texts):
        if not header and len(columns) == len(trained.names):
            return trained.names
        has_label = any(
            _are_numbers(cells) or (_repeat(cells) and not are_wordy(cells)) for cells in columns
        )
        if len(columns) != len(trained.texts) or has_label:
            raise FeedlineError(
                f"The run takes {listing(trained.texts)}, and it is not evident which columns of "
                f"{place} those are. Give them these names in a header."
            )
        texts = list(range(len(columns)))
    new_names = dict(zip(texts, trained.texts, strict=True))
    labels = _likeliest([at for at in labels if at not in texts], header)
    if trained.label and header and trained.label in header:
        labels = [header.index(trained.label)]
    if trained.label and len(labels) == 1:
        new_names.setdefault(labels[0], trained.label)
    taken = set(new_names.values())
    return [
        new_names.get(at, f"{name}.1" if name in taken else name) for at, name in enumerate(names)
    ]


def are_class_numbers(name: str, cells: Sequence[str]) -> bool:
    """Whole numbers that repeat, and leave few gaps, number classes however many there are."""
    filled = [cell for cell in cells if cell]
    if not filled or not all(re.fullmatch(r"-?[0-9]{1,9}", cell) for cell in filled):
        return False
    numbers = set(map(int, filled))
    is_dense = 2 * len(numbers) > max(numbers) - min(numbers)
    is_measure = re.search(r"(?i)score|rating|similarity", name)
    return is_dense and 2 * len(numbers) <= len(filled) and not is_measure


def _what_columns_hold(header: list[str] | None, columns: Columns) -> list[_Holds]:
    names = header or [""] * len(columns)
    holds = list(map(_what_column_holds, names, columns))
    lengths = [sum(map(len, cells)) for cells in columns]
    with_words = [at for at, cells in enumerate(columns) if not _are_numbers(cells)]
    if _Holds.TEXTS not in holds and with_words:
        # The texts may be single words, such as names, or too few to tell by.
        holds[max(with_words, key=lambda at: (len(set(columns[at])), lengths[at]))] = _Holds.TEXTS
    texts = _places(holds, _Holds.TEXTS)
    if _Holds.LABELS not in holds and len(texts) > 1:
        # A class may have a name of several words. A question may have several answers, though.
        at = min(texts, key=lambda at: len(set(columns[at])))
        is_named_text = _TEXT_NAME.fullmatch(names[at])
        if not is_named_text and 4 * len(set(columns[at])) <= len(columns[at]):
            holds[at] = _Holds.LABELS
    return holds


def _what_column_holds(name: str, cells: Sequence[str]) -> _Holds:
    if _is_label_name(name):
        return _Holds.LABELS
    if _ID_NAME.fullmatch(name) or not (name or any(cells)):
        return _Holds.IDS
    if _TEXT_NAME.fullmatch(name) or are_wordy(cells):
        return _Holds.TEXTS
    if len(cells) < FEWEST_TO_JUDGE or len(set(cells)) < 0.9 * len(cells):
        return _Holds.LABELS
    if _are_numbers(cells):
        never_repeat = len(set(cells)) == len(cells)
        are_sorted = all(map(str.isdecimal, cells)) and list(cells) == sorted(cells, key=float)
        return _Holds.IDS if never_repeat and are_sorted else _Holds.LABELS
    are_codes = all(re.fullmatch(r"\S*\d\S*", cell) for cell in cells)
    return _Holds.IDS if are_codes else _Holds.TEXTS


def _likeliest(labels: list[int], header: list[str] | None) -> list[int]:
    """Those that are named like a label, if any is."""
    if header is None:
        return labels
    plainly = [at for at in labels if may_be_label(header[at])]
    return plainly or [at for at in labels if _is_label_name(header[at])] or labels


def _is_label_name(name: str) -> bool:
    return may_be_label(name) or _LABEL_NAME.fullmatch(name) is not None


def _places(holds: list[_Holds], wanted: _Holds) -> list[int]:
    return [at for at, held in enumerate(holds) if held is wanted]


def _repeat(cells: Sequence[str]) -> bool:
    return 2 * len(set(cells)) <= len(cells)


def _are_numbers(cells: Sequence[str]) -> bool:
    numbers = [parse_number(cell.replace(",", ".")) for cell in cells if cell]
    return numbers.count(None) < 0.1 * len(numbers)


def _made_up_names(width: int, texts: list[int], labels: list[int]) -> list[str]:
    """`label` and `text`, or `text1` and `text2`. Any other column goes by its position."""
    names = {at: f"{TEXT}{n}" if len(texts) > 1 else TEXT for n, at in enumerate(texts, 1)}
    names |= dict.fromkeys(labels, LABEL)
    return [names.get(at, str(at)) for at in range(width)]
