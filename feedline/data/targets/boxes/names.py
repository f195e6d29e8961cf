"""Parts that each have their own list of class names, as two exports of one project may."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from feedline.data.source import Field
from feedline.data.targets.boxes.annotation import Annotation
from feedline.errors import DamagedSample, FeedlineError, listing


def with_all_names(targets: Sequence[Field]) -> Field:
    """The first, with the names that only the others have after its own."""
    first = targets[0]
    names, ids = list(first.names), _ids(first)
    if not names:
        return first
    for target in targets[1:]:
        if target.names and set(target.names).isdisjoint(first.names):
            raise FeedlineError(
                f"The training data has the classes {listing(first.names)}, but a held-out part "
                f"has {listing(target.names)}. Give the classes the same names in both."
            )
        known = set(names)
        for name, own_id in zip(target.names, _ids(target), strict=True):
            if name not in known:
                names.append(name)
                ids.append(max(ids) + 1 if own_id in ids else own_id)
    if len(names) == len(first.names):
        return first
    return replace(first, names=tuple(names), ids=tuple(ids))


def with_shared_labels(values: Iterable[object], own: Field, shared: Field) -> list[object]:
    """A value that is wrong for its own part's names becomes the error that says so."""
    if not shared.names:
        return list(values)
    label_of = {name: label for label, name in enumerate(shared.names)}
    labels = np.array([label_of[name] for name in own.names])

    def relabelled(value: object) -> Annotation | DamagedSample:
        try:
            annotation = Annotation.of(value)
            annotation.check(own.names)
        except DamagedSample as error:
            return error
        return replace(annotation, labels=labels[annotation.labels])

    return [None if value is None else relabelled(value) for value in values]


def _ids(target: Field) -> list[int]:
    return list(target.ids or range(len(target.names)))
