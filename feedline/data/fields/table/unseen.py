"""Tells the user of categories in new data that training did not see."""

from collections.abc import Sequence
from difflib import get_close_matches

import numpy as np

from feedline.errors import listing

_MOST_SHOWN = 3
#: Finding the nearest among more would take longer than the predictions do.
_MOST_COMPARED = 20_000
_LONGEST_COMPARED = 80
_BLANKED_BY_PANDAS = ("None", "NA", "N/A", "n/a", "null", "NULL")


def about_unseen_values(
    column: str,
    values: Sequence[str],
    counts: np.ndarray,
    is_unseen: np.ndarray,
    known: Sequence[str],
) -> str:
    """`counts` and `is_unseen` have an entry for each of the new data's `values`."""
    unseen = np.flatnonzero(is_unseen)
    commonest = unseen[np.argsort(-counts[unseen], kind="stable")]
    by_casefold = {
        value[:_LONGEST_COMPARED].casefold(): value for value in known[:_MOST_COMPARED] if value
    }
    shown = [_with_nearest(values[code], by_casefold) for code in commonest[:_MOST_SHOWN]]
    examples = listing(shown + [""] * (len(unseen) - len(shown)), _MOST_SHOWN)
    rows, total = int(counts[unseen].sum()), int(counts.sum())
    share = "Training saw none of the values in" if rows == total else "There are unseen values in"
    has_blank = any(not values[code] for code in commonest[:_MOST_SHOWN])
    blanked = [value for value in _BLANKED_BY_PANDAS if value in known] if has_blank else []
    cause = (
        f" pandas reads {blanked[0]!r} as a blank, unless keep_default_na=False." if blanked else ""
    )
    return (
        f"{share} {column}: {rows:,} of {total:,} rows ({100 * rows / total:.3g}%) have "
        f"{examples}. The model takes them for an unknown category.{cause}"
    )


def _with_nearest(value: str, known: dict[str, str]) -> str:
    if not value:
        return "a blank"
    shown = value[:_LONGEST_COMPARED]
    nearest = get_close_matches(shown.casefold(), known, n=1, cutoff=0.4)
    return f"{shown!r} (the nearest known is {known[nearest[0]]!r})" if nearest else repr(shown)
