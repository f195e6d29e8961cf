"""A digest of a run's data that survives copying: it holds no path and no time.

Checkpoints keep it, so its keys, their order, and the way in which they are computed must stay.
"""

from typing import Any

import numpy as np
import pyarrow as pa
from zlib_ng.zlib_ng import crc32

from feedline.data.columns.positions import pieces
from feedline.data.columns.rows import Rows
from feedline.data.reading.probe import rows_digest
from feedline.data.reading.scan_result import ScanResult
from feedline.data.sampling.splits import Splits
from feedline.errors import ChangedData

Fingerprint = dict[str, Any]
_READABLE_ASPECTS = ("samples", "classes", "fields")


def take_fingerprint(
    scan: ScanResult, splits: Splits, classes: list[str], examples: Rows, saved: Fingerprint
) -> Fingerprint:
    """`saved` is empty, unless the run is resumed."""
    source = scan.source
    if scan.parts_cut_short and source.may_be_endless:
        return {"classes": classes}  # Its samples may well be new each time.
    has_files = next(source.files(), None) is not None
    fingerprint = {
        "samples": {split: len(positions) for split, positions in splits.positions.items()},
        "classes": classes,
        "fields": [field.name for field in source.layout.fields],
        "targets": _numbers_digest(scan.index.targets),
        "values": scan.codebooks.checksum(),
        "content": scan.content_digest if has_files else _examples_digest(examples, saved),
    }
    if splits.weights is not None:
        fingerprint["weights"] = _numbers_digest(splits.weights)
    return fingerprint


def _examples_digest(examples: Rows, saved: Fingerprint) -> str:
    """Before PyArrow 21, Arrow's text was no array to NumPy, and so was not in a run's digest."""
    columns = examples.columns
    others = {name: columns[name] for name in columns if not isinstance(columns[name], pa.Array)}
    without_text = rows_digest(Rows(examples.ids, others))
    return without_text if saved.get("content") == without_text else rows_digest(examples)


def _numbers_digest(numbers: np.ndarray) -> str:
    crc = 0
    for piece in pieces(len(numbers)):
        crc = crc32(np.nan_to_num(numbers[piece], nan=-np.inf).tobytes(), crc)
    return f"{crc:08x}"


def check_unchanged(saved: Fingerprint, current: Fingerprint) -> None:
    _check_equal("The data has changed since the run began", ("saved", saved), ("now", current))


def check_ranks_agree(of_rank_0: Fingerprint, own: Fingerprint) -> None:
    _check_equal("The ranks see different data", ("on rank 0", of_rank_0), ("here", own))


def _check_equal(
    problem: str, expected: tuple[str, Fingerprint], actual: tuple[str, Fingerprint]
) -> None:
    (expected_title, expected_values), (actual_title, actual_values) = expected, actual
    for aspect, value in expected_values.items():
        if actual_values.get(aspect) != value:
            name = aspect if aspect in _READABLE_ASPECTS else f"digest of the {aspect}"
            raise ChangedData(
                f"{problem}. The {name}: {expected_title} {value}, "
                f"{actual_title} {actual_values.get(aspect)}. "
                "Point dataset.path at the same data, or start a new run with model.weights."
            )
