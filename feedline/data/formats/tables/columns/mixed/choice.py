"""Chooses a table's inputs: whether its texts and images are among them, and what is then not."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from feedline.config.schema import DatasetConfig
from feedline.data.formats.tables.column_names import find_columns
from feedline.data.formats.tables.columns.kinds import Column, ImageColumn, NumberColumn, TextColumn
from feedline.data.formats.tables.columns.roles import may_be_label
from feedline.data.formats.tables.table_file import TableFile
from feedline.errors import FeedlineError, listing

#: Given the inputs that hold text or images and the others, why some of them are of no use.
FindUseless = Callable[[list[str], list[str]], dict[str, str]]


@dataclass
class Decision:
    #: The columns to use.
    columns: list[Column] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Candidates:
    #: All columns, as a table of numbers and categories has them, or as the user said.
    columns: list[Column]
    #: Why some are of no use in such a table.
    left_out: dict[str, str]
    #: Those that were recognised as free text. One that repeats may not be left out.
    texts: list[str]
    #: Those that were recognised as images.
    images: list[str]
    #: Those whose kind the user has said.
    named: Collection[str]
    #: Whether each category stays an input by default, even a text that repeats.
    keeps_categories: bool


def reads_mixed_samples(config: DatasetConfig) -> bool:
    """Earlier reading versions recognise no text, and take images only as the last resort."""
    return config.reading_version >= 3


def named_texts_and_images(table: TableFile, config: DatasetConfig) -> dict[str, type[Column]]:
    """The columns that `dataset.images` and `dataset.text` list."""
    kinds: dict[str, type[Column]] = {}
    for key, setting, kind in (
        ("dataset.images", config.images, ImageColumn),
        ("dataset.text", config.text, TextColumn),
    ):
        for wanted in setting if isinstance(setting, list) else []:
            for name in find_columns(wanted, table.names, key):
                if kinds.setdefault(name, kind) is not kind:
                    raise FeedlineError(f"{name} is in both dataset.images and dataset.text.")
    return kinds


def choose_inputs(
    candidates: Candidates, config: DatasetConfig, find_useless: FindUseless
) -> Decision:
    asked, spare = _asked_and_spare(candidates, config)
    recognised = {*asked, *spare, *candidates.images, *candidates.left_out}
    inputs = [
        column
        for column in candidates.columns
        if not column.is_target and column.name not in recognised
    ]
    named = [column.name for column in inputs if column.stands_alone]
    plain = [column.name for column in inputs if not column.stands_alone]

    taken = [*named, *asked]
    is_mixed = reads_mixed_samples(config)
    useless: dict[str, str] = {}
    if taken and is_mixed:
        useless = _useless(plain, find_useless(taken, plain), candidates.named)
    elif spare and not taken:
        # What is an input in a plain table gives way only if its name says that it is a label.
        may_give_way = not candidates.keeps_categories or all(map(may_be_label, plain))
        found = find_useless(spare, plain) if is_mixed and may_give_way else {}
        found = _useless(plain, found, candidates.named)
        if found.keys() >= set(plain):
            taken, useless = spare, found
    used = {*taken, *plain} - useless.keys()
    if not used:
        # Numbers that look like a row id are then all that there is to learn from.
        return _with_row_ids(candidates)

    columns = [
        _as_text(column) if column.name in taken and column.name in candidates.texts else column
        for column in candidates.columns
        if column.is_target or column.name in used
    ]
    if not is_mixed and taken == spare:
        columns.sort(key=lambda column: column.holds_images)  # Those versions had them last.
    return _explained(columns, candidates, useless, config)


def _asked_and_spare(candidates: Candidates, config: DatasetConfig) -> tuple[list[str], list[str]]:
    """The recognised columns that are inputs anyway, and those that are if no other is left."""
    texts, images = candidates.texts, candidates.images
    if not reads_mixed_samples(config):
        return [], images
    if config.window:
        return [], []
    asked, spare = [], []
    if config.text == "auto":
        asked += texts
    elif config.text is None:
        keeps = candidates.keeps_categories
        spare += [name for name in texts if name in candidates.left_out or not keeps]
    if config.images == "auto":
        asked += images
    else:
        spare += images
    return asked, spare


def _useless(plain: list[str], found: dict[str, str], named: Collection[str]) -> dict[str, str]:
    useless = {name: why for name, why in found.items() if name not in named}
    rest = [name for name in plain if name not in useless]
    # Among ordinary columns, a name such as class says little.
    if all(may_be_label(name) and name not in named for name in rest):
        useless |= dict.fromkeys(rest, "another label")
    return useless


def _with_row_ids(candidates: Candidates) -> Decision:
    targets = [column for column in candidates.columns if column.is_target]
    numbers = [
        column
        for column in candidates.columns
        if isinstance(column, NumberColumn) and column.name in candidates.left_out
    ]
    return Decision([*targets, *numbers])


def _as_text(column: Column) -> Column:
    return TextColumn(column.name, missing=column.missing)


def _explained(
    columns: list[Column], candidates: Candidates, useless: dict[str, str], config: DatasetConfig
) -> Decision:
    """With a line for whatever is left out, or could be used better."""
    decision = Decision(columns)
    used = {column.name: column for column in columns}
    unused = [
        column.name
        for column in candidates.columns
        if column.name not in used and column.name not in useless
    ]
    if images := [name for name in unused if name in candidates.images]:
        decision.warnings.append(
            f"Left out: the images in {listing(images)}, since other columns are inputs. "
            f"dataset.images={images[0]} adds them, and dataset.drop takes the others away."
        )
    reasons = [
        f"{name} ({'free text' if name in candidates.texts else candidates.left_out[name]})"
        for name in unused
        if name not in images
    ]
    if reasons:
        decision.notes.append(
            f"Left out: {listing(reasons)}. dataset.numeric or dataset.categorical keeps one."
        )
    for why in dict.fromkeys(useless.values()):
        names = [name for name in useless if useless[name] == why]
        key = "text" if set(names) <= set(candidates.texts) else "categorical"
        key = "images" if set(names) <= set(candidates.images) else key
        decision.notes.append(f"Left out: {listing(names)} ({why}). dataset.{key} keeps one.")
    if config.text is None and not config.window:
        _advise_on_texts(decision, [name for name in candidates.texts if name not in useless])
    return decision


def _advise_on_texts(decision: Decision, texts: Sequence[str]) -> None:
    read = {column.name for column in decision.columns if isinstance(column, TextColumn)}
    if not (unread := [name for name in texts if name not in read]):
        return
    advice = f"dataset.text=auto learns from the words in {listing(unread)}."
    if all(column.is_target or column.name in unread for column in decision.columns):
        decision.warnings.append(f"The only inputs are texts, each read as a category. {advice}")
    else:
        decision.notes.append(advice)
