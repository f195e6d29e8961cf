"""Reads every sample once, and gathers what `feedline check` reports."""

from functools import partial
from typing import Any, NamedTuple

from feedline.audit.doubts import Doubts
from feedline.audit.repeats import DuplicateSearch, duplicate_warnings
from feedline.audit.samples import label_of, names_in_label
from feedline.data.fields.extras import AuditContext, FieldAudit
from feedline.data.fields.text.audit import TextAudit
from feedline.data.fields.text.field import text_fields
from feedline.data.loading.data import Data
from feedline.data.reading.scanner import check_damage
from feedline.errors import FeedlineError, listing
from feedline.runtime.terminal import Progress
from feedline.tasks.registry import check_learnable, task_class
from feedline.tasks.review import Exhibit

#: Images and texts may be large, so fewer are read at a time.
_LARGE_AT_ONCE, _ROWS_AT_ONCE = 64, 4096
#: The commonest class has this many times the samples of the rarest.
_IMBALANCE = 10
#: Scripts find these keys whatever the inputs and the model are.
_OPTIONAL_FINDINGS = (
    *("images", "image_columns", "texts", "columns"),
    *("encoder", "label_issues", "outliers"),
)
Report = dict[str, Any]


class Audited(NamedTuple):
    report: Report
    #: For the terminal, each with its title.
    lines: list[tuple[str, str]]
    #: What the task shows of its target on the page, each with its tag.
    exhibits: list[tuple[str, Exhibit]]


def audit(data: Data, doubts: Doubts | None) -> Audited:
    positions = data.splits.readable_rows()
    audits, search = _field_audits(data, len(positions)), DuplicateSearch(data, positions)
    target_audit = task_class(data.spec.task).audit(data) if data.spec.task else None
    if target_audit and data.target:
        name = data.target.name
        audits[f"{name} (target)" if name in audits else name] = target_audit
    is_large = data.spec.is_mixed or any(model_input.has_pixels for model_input in data.inputs)
    with Progress("Checking", len(positions)) as bar:
        for rows in data.access.rows(positions, _LARGE_AT_ONCE if is_large else _ROWS_AT_ONCE):
            search.add(rows)
            for field_audit in audits.values():
                field_audit.add(rows)
            bar.advance(len(rows))
    duplicates = search.findings(doubts.look_alikes if doubts else None)
    classes = _classes(data)
    warnings = duplicate_warnings(duplicates) + _imbalance_warnings(data, classes)
    findings: Report = {}
    lines = []
    exhibits: list[tuple[str, Exhibit]] = []
    in_training = search.texts_in_training()
    for name, field_audit in audits.items():
        found = field_audit.findings()
        about = field_audit.describe(found)
        if counts := in_training.get(name):
            found["in_training"] = counts
            shares = [
                f"{count:,} of {data.samples[side]:,} {side}" for side, count in counts.items()
            ]
            short = (
                "" if len({spec.field for spec in data.spec.inputs}) == 1 else ", short texts aside"
            )
            about.insert(1, f"also in training: {listing(shares)}{short}")
        if field_audit.key:
            findings.setdefault(field_audit.key, found)
        if field_audit.key_by_field:
            findings.setdefault(field_audit.key_by_field, {})[name] = found
        if target_audit and field_audit is target_audit:
            exhibits += target_audit.exhibits(found)
        warnings += field_audit.warnings(found)
        lines += [(name if not number else "", line) for number, line in enumerate(about)]
    if doubts:
        warnings += doubts.warnings()
        findings |= doubts.findings()
    report = {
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
    return Audited(report, lines, exhibits)


def _field_audits(data: Data, samples: int) -> dict[str, FieldAudit]:
    """By each field's name."""
    target = data.target
    context = AuditContext(
        samples,
        data.splits.index.targets,
        target_name=target.name if target else None,
        has_classes=bool(data.classes),
        leak_threshold=target.leak_threshold if target else None,
        label_at=partial(label_of, data),
        names_at=partial(names_in_label, data),
    )
    audits: dict[str, FieldAudit] = {
        field.name: TextAudit(field, context, is_only_field=len(field.forms) == len(data.inputs))
        for field in text_fields(data.inputs)
    }
    for model_input in data.inputs:
        if field_audit := model_input.audit(context):
            # A table's input has a name of the engine's, which a column of text may have too.
            name = model_input.spec.name
            audits[f"{name} ({model_input.spec.kind})" if name in audits else name] = field_audit
    return audits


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


def _imbalance_warnings(data: Data, classes: list[Report]) -> list[str]:
    if not (classes and data.target and data.target.is_stratified):
        return []
    if data.target.outputs_per != "sample":
        return []  # The counts are not of samples, and the task's own audit judges them.
    by_count = sorted(classes, key=lambda about: about["train"])
    rarest, commonest = by_count[0], by_count[-1]
    if commonest["train"] < _IMBALANCE * rarest["train"]:
        return []
    return [
        f"Imbalance: {commonest['name']} has {commonest['train']:,} training samples, and "
        f"{rarest['name']} has {rarest['train']:,}. trainer.balance=weights makes up for it."
    ]
