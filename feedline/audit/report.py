"""Reads every sample once, and gathers what `feedline check` reports."""

from collections import Counter
from itertools import compress
from typing import Any

import numpy as np

from feedline.audit.duplicates import digest, equal_groups, near_pairs, sketch
from feedline.data.columns.rows import Rows
from feedline.data.fields.image.decoding import MODES, ORIGINALS
from feedline.data.fields.table.audit import ColumnAudit
from feedline.data.loading.data import Data
from feedline.data.reading.layout import MASK, TARGET
from feedline.data.reading.scan import check_damage
from feedline.errors import FeedlineError, counted, listing
from feedline.reporting.summary import class_counts
from feedline.runtime.terminal import Progress
from feedline.tasks.registry import check_learnable

_MOST_LISTED = 1000
_IMBALANCE = 10


def audit(data: Data) -> dict[str, Any]:
    layout, positions = data.supply.source.layout, data.sides.readable
    columns = ColumnAudit(data) if layout.numbers or layout.categories else None
    image = next(iter(layout.images), None)
    digests: list[int] = []
    sketches: list[np.ndarray] = []
    originals: Counter[tuple[int, ...]] = Counter()
    with Progress("Checking", len(positions)) as progress:
        for span in data.supply.survey.bounds(data.supply.source).values():
            of_part = positions[(positions >= span.start) & (positions < span.stop)]
            for rows in data.supply.rows(of_part, 64 if image else 4096):
                digests += _digests(rows)
                if columns:
                    columns.add(rows)
                if image:
                    sketches += map(sketch, rows.columns[image])
                    originals.update(map(tuple, rows.columns[image + ORIGINALS].tolist()))
                progress.advance(len(rows))
    hashes = np.array(digests, np.uint64)
    groups = {
        "exact": equal_groups(hashes) if not data.supply.source.keeps_samples else [],
        "near": [],
    }
    if image:
        distinct = np.sort(np.unique(hashes, return_index=True)[1])
        groups["near"] = list(distinct[near_pairs(np.array(sketches)[distinct])])
    report: dict[str, Any] = {
        "samples": data.samples,
        "task": data.spec.task,
        "classes": _classes(data),
        "unreadable": [why for _, why in sorted(data.skipped.items())],
        "images": _images(originals) if image else None,
        "columns": columns.findings() if columns else None,
        "duplicates": {
            kind: _described(data, [positions[one] for one in found])
            for kind, found in groups.items()
        },
        "notes": data.notes,
    }
    return {"errors": _errors(data), "warnings": _warnings(report), **report}


def _digests(rows: Rows) -> list[int]:
    inputs = [
        values
        for name, values in rows.columns.items()
        if name not in (TARGET, MASK) and not name.endswith(ORIGINALS)
    ]
    sizes = [values[:, :2] for name, values in rows.columns.items() if name.endswith(ORIGINALS)]
    return [
        digest(*(np.asarray(value).tobytes() for value in row))
        for row in zip(*inputs, *sizes, strict=True)
    ]


def _classes(data: Data) -> list[dict[str, Any]]:
    if not data.classes:
        return []
    counts = {side: class_counts(data, side) for side in data.sides.positions}
    return [
        {"name": name, **{side: one[at] for side, one in counts.items()}}
        for at, name in enumerate(data.classes)
    ]


def _images(originals: Counter[tuple[int, ...]]) -> dict[str, Any]:
    sizes, modes = Counter[str](), Counter[str]()
    for (height, width, mode), count in originals.items():
        sizes[f"{height} x {width}"] += count
        modes[MODES[mode]] += count
    sides = [side for key in originals for side in key[:2]]
    return {
        "sizes": dict(sizes.most_common(_MOST_LISTED)),
        "different_sizes": len(sizes),
        "shortest_side": min(sides),
        "longest_side": max(sides),
        "modes": dict(modes.most_common()),
    }


def _described(data: Data, groups: list[np.ndarray]) -> dict[str, Any]:
    source, survey, target = data.supply.source, data.supply.survey, data.sides.target
    side_of = np.full(survey.count, "", "U5")
    for side, positions in data.sides.positions.items():
        side_of[positions] = side

    def label(position: int) -> str | None:
        stored = survey.targets[position : position + 1]
        if not target or np.isnan(stored).any() or not target.knows(stored).all():
            return None
        value = target.encode(stored)[0]
        if target.task == "classification":
            return data.classes[value]
        return ", ".join(compress(data.classes, value)) if data.classes else str(value)

    crosses = [len(set(side_of[group]) - {""}) > 1 for group in groups]
    differs = [len(np.unique(np.nan_to_num(survey.targets[group]), axis=0)) > 1 for group in groups]
    worst_first = sorted(range(len(groups)), key=lambda at: (not differs[at], not crosses[at]))
    listed = [
        {
            "across_split": crosses[at],
            "labels_differ": differs[at],
            "size": len(groups[at]),
            "samples": [
                {
                    "id": one,
                    "place": source.locate(one),
                    "side": str(side_of[one]),
                    "label": label(one),
                }
                for one in groups[at][:20].tolist()
            ],
        }
        for at in worst_first[:_MOST_LISTED]
    ]
    return {
        "count": len(groups),
        "across_split": sum(crosses),
        "labels_differ": sum(differs),
        "groups": listed,
    }


def _errors(data: Data) -> list[str]:
    errors = []
    for check in (
        lambda: check_damage(data.supply.survey, data.config.dataset),
        lambda: check_learnable(data.spec),
    ):
        try:
            check()
        except FeedlineError as error:
            errors.append(str(error))
    return errors


def _warnings(report: dict[str, Any]) -> list[str]:
    warnings = []
    for kind, found in report["duplicates"].items():
        if found["count"]:
            first = " and ".join(sample["place"] for sample in found["groups"][0]["samples"][:2])
            warnings.append(
                f"{counted(found['count'], 'group')} of {kind} duplicates: "
                f"{found['across_split']:,} across "
                f"the split, {found['labels_differ']:,} with different labels. For example {first}."
            )
    classes = sorted(report["classes"], key=lambda one: one["train"])
    if classes and report["task"] != "segmentation":
        rarest, commonest = classes[0], classes[-1]
        if commonest["train"] >= _IMBALANCE * rarest["train"]:
            warnings.append(
                f"Imbalance: {commonest['name']} has {commonest['train']:,} training samples, and "
                f"{rarest['name']} has {rarest['train']:,}. trainer.balance=weights makes "
                "up for it."
            )
    for flag, text in (
        ("leak", "These columns give the target away"),
        ("constant", "These columns are constant"),
    ):
        if names := [column["name"] for column in report["columns"] or () if column[flag]]:
            warnings.append(f"{text}: {listing(names)}. dataset.drop leaves them out.")
    return warnings
