"""What a task wants of the label cells of a table or a map file."""

from enum import StrEnum

import pyarrow as pa
import pyarrow.compute as pc

from feedline.config.schema import DatasetConfig

#: It joins labels that the file itself keeps apart, as a JSON array does. They may hold any mark.
LABEL_SEPARATOR = "\x1e"


class LabelForm(StrEnum):
    #: No task is chosen, so the cells decide.
    ANY = "any"
    #: One class. A comma is part of its name.
    ONE_LABEL = "one label"
    #: Any number of classes: in one cell with commas between them, or in a column each.
    LABEL_LIST = "label list"
    #: One number, or several.
    NUMBERS = "numbers"
    #: Always a row of numbers, from all label columns.
    NUMBER_ROW = "number row"
    #: A target that no cell holds, such as a mask. Cells that are in doubt are refused.
    OTHER = "other"

    @property
    def takes_several_columns(self) -> bool:
        return self in (LabelForm.LABEL_LIST, LabelForm.NUMBERS, LabelForm.NUMBER_ROW)


def label_form(config: DatasetConfig) -> LabelForm:
    """The engine takes it from the target codec of the task that was asked for."""
    return LabelForm(config.label_form)


def ending_in_separator(lists: pa.Array) -> pa.Array:
    """The separator also ends each list, so that a lone label is not cut at its blanks either."""
    ended = pc.binary_join_element_wise(lists, "", LABEL_SEPARATOR)
    return pc.if_else(pc.equal(lists, ""), lists, ended)
