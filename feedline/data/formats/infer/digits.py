"""Numbers that differ only in digits that a float does not keep."""

import numpy as np

# Timestamps over a long span lose their seconds, and some merge, at no harm.
_LEAST_SHARE_KEPT_APART = 0.75


def lost_digits_warning(name: str, examples: np.ndarray, dtype: type[np.floating]) -> str | None:
    """`examples` has a row for each sample. They are about to become `dtype`."""
    if examples.dtype.kind not in "iuf" or not examples.size:
        return None
    columns = examples.reshape(len(examples), -1)
    largest_exact = 2.0 ** (np.finfo(dtype).nmant + 1)
    is_large = (columns.max(axis=0) > largest_exact) | (columns.min(axis=0) < -largest_exact)
    ordered = np.sort(columns[:, is_large], axis=0)
    with np.errstate(over="ignore"):
        rounded = ordered.astype(dtype)
    is_lost = _steps(rounded) < _LEAST_SHARE_KEPT_APART * _steps(ordered)
    if not is_lost.any():
        return None
    index = int(is_lost.argmax())
    place = (
        name if columns.shape[1] == 1 else f"Feature {np.flatnonzero(is_large)[index]} of {name}"
    )
    return (
        f"{place} has numbers such as {ordered[-1, index]} that differ only in their last digits, "
        f"which {np.dtype(dtype)} does not keep. Subtract a constant from them or, if they are "
        "ids, make them text or leave them out."
    )


def _steps(ordered: np.ndarray) -> np.ndarray:
    """For each column, one less than the number of its different values."""
    return (ordered[1:] > ordered[:-1]).sum(axis=0)
