"""The classes of a data set's masks, from what each mask holds."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from feedline.config.schema import DatasetConfig
from feedline.data.targets.mask_values.colors import (
    TOLERANCE,
    are_colors,
    as_color,
    is_near,
    name_of,
    nearest,
    packed,
    rgb_of,
)
from feedline.data.targets.mask_values.contents import Contents
from feedline.errors import FeedlineError, counted, listing

log = logging.getLogger(__name__)
_WHITE = 255
#: More greys than this lie too close together to be told from each other's edges.
_MOST_SMOOTHED_CLASSES = 10


def go_by_colors(masks: Sequence[Contents]) -> bool:
    """They do if any is in RGB, or if a colour's place in the palette differs between files."""
    if in_rgb := next((mask for mask in masks if are_colors(mask.values)), None):
        plain = {value for mask in masks if not mask.palette for value in mask.values}
        if small := sorted(value for value in plain if 0 < value <= TOLERANCE):
            raise FeedlineError(
                f"Some masks hold indices, such as {listing(small, 4)}, and others RGB colours, "
                f"such as {listing(list(map(name_of, in_rgb.values)), 4)}. Save all in one way."
            )
        return True
    entries = {entry for mask in masks for entry in mask.palette.items()}
    indices, colors = {index for index, _ in entries}, {color for _, color in entries}
    return len(entries) > max(len(indices), len(colors))


def in_colors(mask: Contents) -> Contents:
    colors = {mask.palette.get(value) or as_color(value) for value in mask.values}
    return replace(mask, values=sorted(colors), thin=set(map(as_color, mask.thin)))


def painted_values(masks: Sequence[Contents], trained: Sequence[int] = ()) -> list[set[int]]:
    """Each mask's values without its smoothed edges. One that JPEG has moved is moved back."""
    smoothed = [mask for mask in masks if mask.is_smoothed]
    if not smoothed:
        return [set(mask.values) for mask in masks]
    exact = [mask for mask in masks if not mask.is_smoothed]
    solid = {value for mask in exact for value in mask.values if value not in mask.thin}
    # If most masks are smoothed, the others have been through the same, and only look exact.
    with_edges = [mask for mask in exact if len(mask.values) > 1]
    is_usual = sum(mask.count for mask in smoothed) > sum(mask.count for mask in with_edges)
    known = sorted(trained if is_usual else solid.union(trained))
    painted = Counter[int]()
    for mask in smoothed:
        painted.update(dict.fromkeys(mask.values, mask.count))
    for value in [*(value for value, _ in painted.most_common()), *sorted(solid)]:
        if not is_near(value, known):
            known.append(value)
    # A thin value is mostly the edge of a small object. Among many exact classes, it is one too.
    if not is_usual and len(solid) > _MOST_SMOOTHED_CLASSES:
        known += sorted({value for mask in exact for value in mask.thin}.difference(known))
    if not known:
        return [set() for _ in masks]
    return [{known[index] for index in nearest(mask.values, known)} for mask in masks]


def value_sets(
    contents: list[Contents], by_colors: bool, trained: Sequence[int] = ()
) -> list[set[int]]:
    masks = list(map(in_colors, contents)) if by_colors else contents
    return painted_values(masks, trained)


def ignored_value(
    config: DatasetConfig, values: set[int], contents: list[Contents], names: Sequence[str] = ()
) -> int | None:
    asked, by_colors = config.ignore_index, are_colors(list(values))
    if asked == "auto":
        # Among indices, white marks the borders. In a painted mask, it is a class.
        has_indices = any(0 < value <= TOLERANCE for value in values)
        is_smoothed = not has_indices and any(mask.is_smoothed for mask in contents)
        is_painted = by_colors or is_smoothed or values <= {0, _WHITE}
        # It is a class too where the indices go on beyond it.
        is_index = config.reading_version >= 4 and (_WHITE + 1 in values or len(names) > _WHITE + 1)
        return None if is_painted or is_index else _WHITE
    if isinstance(asked, list):
        return int(packed(np.array(asked)))
    return as_color(asked) if by_colors and asked is not None else asked


def class_names(values: Sequence[int], names: Sequence[str], ignored: int | None) -> list[str]:
    """`names` go by value. If the values are no indices, they go in the values' order."""
    are_indices = any(0 < value < len(names) for value in values)
    if len(values) == len(names) and not are_indices and list(values) != [0]:
        if list(values) != [0, _WHITE]:
            pairs = [
                f"{name_of(value)} is {name}" for value, name in zip(values, names, strict=True)
            ]
            log.warning(
                f"The class names are given to the masks' values in ascending order: "
                f"{listing(pairs, 12)}. dataset.classes names them in another."
            )
        return list(names)
    # With 0 for what is unlabelled, a list of names begins at 1.
    first = 1 if ignored == 0 and max(values, default=0) == len(names) else 0
    name_by_value = dict(enumerate(names, first))
    if names and (unnamed := [value for value in values if value not in name_by_value]):
        _warn_of_unnamed(unnamed, len(names), len(values))
    return [name_by_value.get(value, name_of(value)) for value in values]


def warn_of_edges(masks: Sequence[Contents], values: Sequence[int], ignored: int | None) -> None:
    if any(mask.is_smoothed for mask in masks):
        log.warning(
            "Some masks have smoothed edges, as resizing and JPEG leave them. Each pixel gets the "
            f"nearest of the values {listing(list(map(name_of, values)), 12)}. To keep every "
            "value as a class, save the masks as PNG with a palette."
        )
        return
    solid = {value for mask in masks for value in mask.values if value not in mask.thin}
    all_values = {value for mask in masks for value in mask.values}
    thin = sorted(all_values - solid)
    if len(thin) > max(len(solid), _MOST_SMOOTHED_CLASSES):
        log.warning(
            f"Of the masks' {len(all_values):,} values, {len(thin):,} fill no area, yet each is "
            "a class. If they are smoothed edges, save the masks again without smoothing."
        )
    elif thin and solid == {0, _WHITE} and ignored == _WHITE:
        log.warning(
            f"The masks are black and white but for thin lines of {listing(thin)}, and white is "
            f"not scored. If those are smoothed edges or borders: dataset.ignore_index={thin[0]}"
        )


def as_setting(value: int | None) -> int | list[int] | None:
    """As `dataset.ignore_index` takes it."""
    return rgb_of([value])[0].tolist() if value and are_colors([value]) else value


def _warn_of_unnamed(unnamed: list[int], names: int, values: int) -> None:
    setting = str(as_setting(unnamed[-1])).replace(" ", "")
    message = (
        f"The masks hold {counted(values, 'value')}, and there are {counted(names, 'class name')}. "
        f"Without a name, {listing(list(map(name_of, unnamed)), 6)} is learnt as a class. If it "
        f"marks unlabelled pixels, set dataset.ignore_index={setting}"
    )
    if unnamed == [names]:
        message += ", or dataset.ignore_index=0 if 0 does and the names begin at 1"
    log.warning(f"{message}.")
