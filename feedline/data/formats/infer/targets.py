"""Which of several named values is the target, and whether it holds classes or numbers."""

import re
from collections.abc import Sequence

from feedline.config.schema import DatasetConfig
from feedline.data.formats.tables.column_names import dropped_columns, find_targets
from feedline.data.source import Field
from feedline.errors import FeedlineError

# The likelier pattern is first.
_TARGET_NAMES = (
    re.compile(r"(.*[\W_])?(labels?|targets?)|y", re.IGNORECASE),
    re.compile(r"(.*[\W_])?class(es)?", re.IGNORECASE),
)


def choose_columns(names: Sequence[str], config: DatasetConfig) -> tuple[list[str], str | None]:
    """The names to use and the target: by default one that is named like it, else the last."""
    dropped = dropped_columns(names, config, keeps_time=False)
    kept = [name for name in names if name not in dropped]
    if config.target is None and len(kept) < 2:
        return kept, None
    default = _named_like_a_target(kept) or (kept or names)[-1]
    targets = find_targets(config.target, names, default)
    if len(targets) > 1:
        raise FeedlineError(
            f"In dataset={config.format}, several targets are one field with a row of numbers. "
            "Name that field in dataset.target."
        )
    target = targets[0] if targets else None
    return [name for name in names if name in kept or name == target], target


def holds_classes(*, has_floats: bool, has_rows: bool) -> bool:
    """One integer or text for each sample is a class. Floats, and rows of values, are numbers."""
    return not has_floats and not has_rows


def target_field(name: str, *, is_class: bool, classes: Sequence[str] = ()) -> Field:
    if is_class:
        return Field(name, "categories", "target", tuple(classes))
    return Field(name, "numbers", "target")


def _named_like_a_target(names: Sequence[str]) -> str | None:
    for pattern in _TARGET_NAMES:
        for name in reversed(names):
            if pattern.fullmatch(name):
                return name
    return None
