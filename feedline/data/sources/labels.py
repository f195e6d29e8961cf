"""Labels that a file lists as text."""

from typing import Any

import numpy as np
import pyarrow as pa

from feedline.data.tables.cells import MISSING, are_missing, are_numbers, to_numbers


def typed_labels(parts: dict[str, list[str]]) -> dict[str, Any]:
    """Numbers if they all are and some have a decimal point; else the text, to name classes."""
    distinct = pa.array(list({label for labels in parts.values() for label in labels}), pa.string())
    present = distinct.filter(~are_missing(distinct, MISSING))
    if not are_numbers(present, "point").all():
        return dict(parts)
    if not any("." in label for label in present.to_pylist()):
        return {
            part: ["" if one in MISSING else one for one in labels]
            for part, labels in parts.items()
        }
    arrays = {part: pa.array(labels, pa.string()) for part, labels in parts.items()}
    return {part: np.asarray(to_numbers(labels, "point")) for part, labels in arrays.items()}
