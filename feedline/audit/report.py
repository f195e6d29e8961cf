"""Reads every sample once, and gathers what `feedline check` reports."""

from typing import Any

import numpy as np

from feedline.audit.doubts import Doubts
from feedline.audit.duplicates import digest, equal_groups, near_pairs, sketch
from feedline.audit.samples import label_of, sides_of
from feedline.data.columns.rows import Rows
from feedline.data.fields.base import ModelInput
from feedline.data.fields.extras import AuditContext, FieldAudit
from feedline.data.loading.data import Data
from feedline.data.reading.scanner import check_damage
from feedline.errors import FeedlineError, counted
from feedline.runtime.terminal import Progress
from feedline.tasks.registry import check_learnable

_MOST_GROUPS_LISTED, _MOST_SAMPLES_LISTED = 1000, 20
_IMAGES_AT_ONCE, _ROWS_AT_ONCE = 64, 4096
#: The commonest class has this many times the samples of the rarest.
_IMBALANCE = 10
#: Scripts find these keys whatever the inputs and the model are.
_OPTIONAL_FINDINGS = ("images", "columns", "encoder", "label_issues", "outliers")
Report = dict[str, Any]


def audit(data: Data, doubts: Doubts | None) -> Report:
    positions, image = data.splits.readable_rows(), first_image(data)
    audits = _field_audits(data, len(positions))
    digests: list[int] = []
    sketches: list[np.ndarray] = []
    with Progress("Checking", len(positions)) as bar:
        for rows in data.access.rows(positions, _IMAGES_AT_ONCE if image else _ROWS_AT_ONCE):
            digests += _digests(data, rows)
            if image:
                sketches += map(sketch, image.viewable(rows))
            for field_audit in audits.values():
                field_audit.add(rows)
            bar.advance(len(rows))
    findings = {key: field_audit.findings() for key, field_audit in audits.items()}
    groups = {
        likeness: [positions[group] for group in of_likeness]
        for likeness, of_likeness in _duplicate_groups(digests, sketches).items()
    }
    if doubts:
        groups["visual"] = _not_yet_found(doubts.look_alikes, [*groups["exact"], *groups["near"]])
    duplicates = {likeness: _describe_duplicates(data, groups[likeness]) for likeness in groups}
    classes = _classes(data)
    warnings = _duplicate_warnings(duplicates) + _imbalance_warnings(data, classes)
    for key, field_audit in audits.items():
        warnings += field_audit.warnings(findings[key])
    if doubts:
        warnings += doubts.warnings()
        findings |= doubts.findings()
    return {
        "errors": _errors(data),
        "warnings": warnings,
        "samples": data.samples,
        "task": data.spec.task,
        "classes": classes,
        "unreadable": [why for _, why in sorted(data.skipped.items())],
        **(dict.fromkeys(_OPTIONAL_FINDINGS) | findings),
        "duplicates": duplicates,
        "notes": data.notes,
    }


def first_image(data: Data) -> ModelInput | None:
    return next((model_input for model_input in data.inputs if model_input.has_pixels), None)


def _field_audits(data: Data, samples: int) -> dict[str, FieldAudit]:
    """Of several inputs of one kind, the first is audited."""
    target = data.target
    context = AuditContext(
        samples,
        data.splits.index.targets,
        target_name=target.name if target else None,
        has_classes=bool(data.classes),
        leak_threshold=target.leak_threshold if target else None,
    )
    audits: dict[str, FieldAudit] = {}
    for model_input in data.inputs:
        if field_audit := model_input.audit(context):
            audits.setdefault(field_audit.key, field_audit)
    return audits


def _digests(data: Data, rows: Rows) -> list[int]:
    """There are none of samples that go to a collate_fn as the user's code made them."""
    columns = [column for model_input in data.inputs for column in model_input.content(rows)]
    return [
        digest(*(np.asarray(value).tobytes() for value in sample))
        for sample in zip(*columns, strict=True)
    ]


def _duplicate_groups(
    digests: list[int], sketches: list[np.ndarray]
) -> dict[str, list[np.ndarray]]:
    """As indices among the samples that were read."""
    hashes = np.array(digests, np.uint64)
    near = []
    if sketches:
        distinct = np.sort(np.unique(hashes, return_index=True)[1])
        near = list(distinct[near_pairs(np.array(sketches)[distinct])])
    return {"exact": equal_groups(hashes), "near": near}


def _not_yet_found(pairs: np.ndarray, groups: list[np.ndarray]) -> list[np.ndarray]:
    """Without those whose two samples are known as duplicates already."""
    known = {position for group in groups for position in group.tolist()}
    return [pair for pair in pairs if not known.issuperset(pair.tolist())]


def _describe_duplicates(data: Data, groups: list[np.ndarray]) -> Report:
    index = data.splits.index
    split_of = sides_of(data)
    crosses = [len(set(split_of[group]) - {""}) > 1 for group in groups]
    differs = [len(np.unique(np.nan_to_num(index.targets[group]), axis=0)) > 1 for group in groups]
    worst_first = sorted(
        range(len(groups)), key=lambda number: (not differs[number], not crosses[number])
    )
    listed = []
    for number in worst_first[:_MOST_GROUPS_LISTED]:
        samples = [
            {
                "id": position,
                "place": data.source.locate(position),
                "side": str(split_of[position]),
                "label": label_of(data, position),
            }
            for position in groups[number][:_MOST_SAMPLES_LISTED].tolist()
        ]
        listed.append(
            {
                "across_split": crosses[number],
                "labels_differ": differs[number],
                "size": len(groups[number]),
                "samples": samples,
            }
        )
    return {
        "count": len(groups),
        "across_split": sum(crosses),
        "labels_differ": sum(differs),
        "groups": listed,
    }


def _classes(data: Data) -> list[Report]:
    counts = {split: data.class_counts(split) for split in data.splits.positions}
    return [
        {"name": name, **{split: of_split[label] for split, of_split in counts.items()}}
        for label, name in enumerate(data.classes)
    ]


def _errors(data: Data) -> list[str]:
    errors = []
    try:
        check_damage(data.splits.index, data.config.dataset)
    except FeedlineError as error:
        errors.append(str(error))
    try:
        check_learnable(data.spec)
    except FeedlineError as error:
        errors.append(str(error))
    return errors


def _duplicate_warnings(duplicates: dict[str, Report]) -> list[str]:
    warnings = []
    for likeness, about in duplicates.items():
        if about["count"]:
            example = " and ".join(sample["place"] for sample in about["groups"][0]["samples"][:2])
            warnings.append(
                f"{counted(about['count'], 'group')} of {likeness} duplicates: "
                f"{about['across_split']:,} across the split, {about['labels_differ']:,} with "
                f"different labels. For example {example}."
            )
    return warnings


def _imbalance_warnings(data: Data, classes: list[Report]) -> list[str]:
    if not (classes and data.target and data.target.is_stratified):
        return []
    by_count = sorted(classes, key=lambda about: about["train"])
    rarest, commonest = by_count[0], by_count[-1]
    if commonest["train"] < _IMBALANCE * rarest["train"]:
        return []
    return [
        f"Imbalance: {commonest['name']} has {commonest['train']:,} training samples, and "
        f"{rarest['name']} has {rarest['train']:,}. trainer.balance=weights makes up for it."
    ]
