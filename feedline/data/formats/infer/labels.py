"""What labels that a file lists as text are: classes, numbers, rows of numbers or lists."""

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline.config.schema import DatasetConfig
from feedline.data.columns.categories import as_text
from feedline.data.formats.infer.targets import target_field
from feedline.data.formats.tables.cells import (
    MISSING,
    are_matching,
    are_missing,
    are_numbers,
    to_numbers,
)
from feedline.data.source import Field
from feedline.data.targets.label_forms import (
    LABEL_SEPARATOR,
    LabelForm,
    ending_in_separator,
    label_form,
)
from feedline.errors import FeedlineError, listing

log = logging.getLogger(__name__)
#: Numbers in a NumPy array, or text in an Arrow array.
Labels: TypeAlias = np.ndarray | pa.Array
#: It joins the cells of several label columns into one text. No label has this character.
CELL_SEPARATOR = "\x1f"
# What else may join labels, in the order in which the multilabel task looks for them.
_JOINING_MARKS = (";", "|", " ")
_DECIMALS_FOR_EACH_SLIP = 4
_LABEL_LISTS = Field("label", "labels", "target")


@dataclass(frozen=True)
class LabelCells:
    """The labels of one part, as they were written."""

    #: A text for each sample.
    texts: pa.Array
    column_names: Sequence[str]
    #: What can only stand between two labels: a comma or `LABEL_SEPARATOR`. None if in doubt.
    separator: str | None
    #: Gives the file and line of a sample, for messages.
    locate: Callable[[int], str]


class Target(NamedTuple):
    labels: Labels
    field: Field


def label_field(labels: Labels | Sequence[str]) -> Field:
    return target_field("label", is_class=not isinstance(labels, np.ndarray))


def infer_labels(parts: Mapping[str, Sequence[str] | pa.Array]) -> dict[str, Labels]:
    """Numbers if they all are and some have a decimal point; else the text, to name classes."""
    texts = {part: as_text(labels) for part, labels in parts.items()}
    distinct = pa.chunked_array(texts.values(), pa.string()).unique()
    present = distinct.filter(~are_missing(distinct, MISSING))
    if not are_numbers(present, "point").all():
        return texts
    if are_matching(present, r"\.").any():
        return {part: np.asarray(to_numbers(labels, "point")) for part, labels in texts.items()}
    # Among whole numbers, a word such as NA is a missing label and not a class.
    return {
        part: pc.if_else(are_missing(labels, MISSING), "", labels) for part, labels in texts.items()
    }


def infer_targets(parts: Mapping[str, LabelCells], config: DatasetConfig) -> dict[str, Target]:
    """Each part's labels and field, by what the task wants and what the cells hold."""
    form = label_form(config)
    if _are_kept_apart(parts, form):
        return _labels_kept_apart(parts, form)
    parts = {part: _with_commas(cells) for part, cells in parts.items()}
    may_be_several = form is LabelForm.ANY and not config.reads_as_version_1
    if _are_number_rows(parts, form):
        rows = {part: _number_rows(cells) for part, cells in parts.items()}
        return _signs_as_flags(rows) if may_be_several or form is LabelForm.LABEL_LIST else rows
    are_measurements = may_be_several and _are_measurements(parts)
    if not are_measurements and (
        _are_label_lists(parts, form) or (may_be_several and _are_joined(parts))
    ):
        return {part: Target(cells.texts, _LABEL_LISTS) for part, cells in parts.items()}
    return _one_label_each(parts)


def _are_kept_apart(parts: Mapping[str, LabelCells], form: LabelForm) -> bool:
    """Whether the file says where each label ends, so that no mark in one needs judging."""
    return form in (LabelForm.ANY, LabelForm.LABEL_LIST) and all(
        cells.separator == LABEL_SEPARATOR and len(cells.column_names) <= 1
        for cells in parts.values()
    )


def _labels_kept_apart(parts: Mapping[str, LabelCells], form: LabelForm) -> dict[str, Target]:
    if form is LabelForm.ANY and not _any_label_matches(parts, LABEL_SEPARATOR):
        return _one_label_each(parts)
    return {
        part: Target(ending_in_separator(cells.texts), _LABEL_LISTS)
        for part, cells in parts.items()
    }


def _with_commas(cells: LabelCells) -> LabelCells:
    """As the same labels would be written in one cell of a table."""
    if cells.separator != LABEL_SEPARATOR:
        return cells
    texts = pc.replace_substring(cells.texts, LABEL_SEPARATOR, ", ")
    return replace(cells, texts=texts, separator=",")


def _one_label_each(parts: Mapping[str, LabelCells]) -> dict[str, Target]:
    typed = infer_labels({part: cells.texts for part, cells in parts.items()})
    return {part: Target(labels, label_field(labels)) for part, labels in typed.items()}


def _are_number_rows(parts: Mapping[str, LabelCells], form: LabelForm) -> bool:
    if form is LabelForm.NUMBER_ROW or any(len(cells.column_names) > 1 for cells in parts.values()):
        return True
    return form is LabelForm.NUMBERS and _any_label_matches(parts, r"\s")


def _are_label_lists(parts: Mapping[str, LabelCells], form: LabelForm) -> bool:
    if form is LabelForm.LABEL_LIST:
        return True
    if form is LabelForm.ONE_LABEL or not _any_label_matches(parts, ","):
        return False
    for cells in parts.values():
        _refuse_doubtful_commas(cells, form)
    return True


def _are_measurements(parts: Mapping[str, LabelCells]) -> bool:
    """Whether all are numbers, and have decimal points, so that a comma can only mark thousands."""
    if any(cells.separator for cells in parts.values()):
        return False
    distinct = _all_texts(parts).unique()
    present = distinct.filter(~are_missing(distinct, MISSING))
    is_number = are_numbers(present, "point")
    decimals = int((is_number & are_matching(present, r"\.")).sum())
    if decimals > _DECIMALS_FOR_EACH_SLIP * int((~is_number).sum()) > 0:
        log.warning(
            f"The label {present[int(is_number.argmin())]} is not a number, so all of the others "
            "are read as classes too. Mend it, or set dataset.task=classification."
        )
    return bool(decimals and is_number.all())


def _all_texts(parts: Mapping[str, LabelCells]) -> pa.ChunkedArray:
    return pa.chunked_array([cells.texts for cells in parts.values()], pa.string())


def _are_joined(parts: Mapping[str, LabelCells]) -> bool:
    """Whether a bar, a semicolon or a blank joins labels that also occur alone."""
    distinct = _all_texts(parts).unique()
    marks = (mark for mark in _JOINING_MARKS if are_matching(distinct, f"[{mark}]").any())
    mark = next(marks, None)
    if mark is None:
        return False
    texts = list(filter(None, distinct.to_pylist()))
    piece_lists = [[piece.strip() for piece in text.strip(mark).split(mark)] for text in texts]
    pieces = {piece for piece_list in piece_lists for piece in piece_list} - {""}
    if pieces <= set(texts):
        return True
    # Names of several words share few of them, and seldom does one stand for a class by itself.
    has_more_combinations = len(texts) > len(pieces) and not pieces.isdisjoint(texts)
    are_shared = sum(map(len, piece_lists)) > len(pieces)
    if has_more_combinations or (are_shared and mark != " "):
        example = next(text for text in texts if mark in text)
        log.warning(
            f"Labels such as {example} are read as one class each. If they are several labels, "
            "set dataset.task=multilabel. dataset.task=classification ends this warning."
        )
    return False


def _signs_as_flags(parts: dict[str, Target]) -> dict[str, Target]:
    """Lists of attributes write 1 for yes and -1 for no."""
    for labels, _ in parts.values():
        if not (np.isin(labels, (-1, 1)) | np.isnan(labels)).all():
            return parts
    return {part: Target(np.maximum(labels, 0), field) for part, (labels, field) in parts.items()}


def _any_label_matches(parts: Mapping[str, LabelCells], pattern: str) -> bool:
    return any(are_matching(cells.texts, pattern).any() for cells in parts.values())


def _refuse_doubtful_commas(cells: LabelCells, form: LabelForm) -> None:
    has_comma = are_matching(cells.texts, ",")
    if not has_comma.any():
        return
    if form is LabelForm.ANY and (cells.separator or _commas_part_labels(cells.texts, has_comma)):
        return
    first = int(has_comma.argmax())
    raise FeedlineError(
        f"{cells.locate(first)}: {cells.texts[first]} may be several labels, or one. Say which: "
        "dataset.task=multilabel or dataset.task=classification. For a number, write a "
        "decimal point."
    )


def _commas_part_labels(texts: pa.Array, has_comma: np.ndarray) -> bool:
    """Whether the commas can be neither decimal marks nor part of the classes' names."""
    if are_numbers(texts, "comma")[has_comma].all():
        return False
    # A class such as `tench, Tinca tinca` shares no piece of its name with another.
    pieces = [set(re.split(r"\s*,\s*", text)) for text in texts.unique().to_pylist()]
    return sum(map(len, pieces)) > len(set().union(*pieces))


def _number_rows(cells: LabelCells) -> Target:
    """From a column for each number, or from one cell with all of them."""
    names = tuple(cells.column_names) if len(cells.column_names) > 1 else ()
    rows = pc.split_pattern_regex(cells.texts, CELL_SEPARATOR if names else r"[\s,;]+")
    width = _common_width(rows, cells.locate)
    written = rows.flatten()
    values, is_unfit = _parse_numbers(written)
    if is_unfit.any():
        index = int(is_unfit.argmax())
        row, column = divmod(index, width)
        place = f"{cells.locate(row)}, column {names[column]}" if names else cells.locate(row)
        raise FeedlineError(
            f"{place}: {written[index]} is not a number. dataset.target chooses the columns, and "
            "dataset.drop leaves one out."
        )
    has_header = bool(names) and not names[0].isdecimal()
    name = listing(names, 4) if has_header else "label"
    return Target(values.reshape(-1, width), Field(name, "numbers", "target", names))


def _common_width(rows: pa.Array, locate: Callable[[int], str]) -> int:
    lengths = pc.list_value_length(rows).to_numpy()
    width = int(np.bincount(lengths, minlength=1).argmax())
    differs = lengths != width
    if differs.any():
        row = int(differs.argmax())
        raise FeedlineError(
            f"{locate(row)}: {lengths[row]} numbers, where the others have {width}."
        )
    return width


def _parse_numbers(written: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The numbers, with 1 for true and 0 for false, and which texts are neither one nor missing."""
    texts = pc.utf8_lower(written)
    for word, number in (("true", "1"), ("false", "0")):
        texts = pc.if_else(pc.equal(texts, word), number, texts)
    has_decimal_commas = are_numbers(texts, "comma").sum() > are_numbers(texts, "point").sum()
    values = np.asarray(to_numbers(texts, "comma" if has_decimal_commas else "point"))
    return values, ~np.isfinite(values) & ~are_missing(texts, MISSING)
