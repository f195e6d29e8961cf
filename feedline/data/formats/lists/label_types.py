"""Labels that a file lists as text."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline.data.formats.tables.cells import MISSING, are_missing, are_numbers, flags, to_numbers
from feedline.data.reading.layout import as_text


def typed_labels(parts: dict[str, Any]) -> dict[str, Any]:
    """Numbers if they all are and some have a decimal point; else the text, to name classes."""
    arrays = {part: as_text(labels) for part, labels in parts.items()}
    distinct = pa.chunked_array(arrays.values(), pa.string()).unique()
    present = distinct.filter(~are_missing(distinct, MISSING))
    if not are_numbers(present, "point").all():
        return arrays
    if not flags(pc.match_substring(present, ".")).any():
        return {
            part: pc.if_else(are_missing(one, MISSING), "", one) for part, one in arrays.items()
        }
    return {part: np.asarray(to_numbers(labels, "point")) for part, labels in arrays.items()}
