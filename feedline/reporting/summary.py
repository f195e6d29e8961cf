"""The lines that describe the data before training."""

from feedline.data.loading.data import Data
from feedline.errors import listing


def describe_data(data: Data) -> list[tuple[str, str]]:
    config, target, samples = data.supply.config.dataset, data.sides.target, data.samples
    counts = [f"{count:,} {side}" for side, count in samples.items() if count or side == "train"]
    lines = [
        ("Data", config.format + (f", {config.path}" if config.path else "")),
        (
            "Samples",
            ", ".join(counts) + (f" (dataset.limit={config.limit})" if config.limit else ""),
        ),
        ("Split", _split(data)),
    ]
    if target:
        lines.append(("Task", f"{target.task} of {target.name}: {target.reason} (dataset.task)"))
    if data.classes:
        shown = [
            f"{name} ({count:,})"
            for name, count in zip(data.classes, class_counts(data), strict=True)
        ]
        lines.append(("Classes", f"{len(shown):,}: {listing(shown, 10)}"))
    lines += [line for one in data.inputs for line in one.describe()]
    lines.append(("Store", data.supply.describe()))
    return lines + [("Note", note) for note in data.notes]


def class_counts(data: Data, side: str = "train") -> list[int]:
    assert data.sides.target
    return data.sides.target.counts(data.sides.stored(side))


def _split(data: Data) -> str:
    split = data.config.split
    if "val" in data.supply.source.parts:
        return "as the data comes"
    if not data.samples["val"]:
        return "none, so the last epoch counts as the best"
    if not split.shuffle:
        return "the last samples validate"
    if split.time:
        return f"the latest rows by {split.time} validate"
    steps = [
        split.folds and f"fold {split.fold} of {split.folds}",
        "stratified" if data.spec.task in ("classification", "multilabel") else "random",
        split.group and f"each group of {split.group} on one side",
    ]
    return ", ".join([*(str(step) for step in steps if step), f"split.seed={split.seed}"])


def aligned(lines: list[tuple[str, str]]) -> str:
    return "\n".join(f"{title:<11} {text}" for title, text in lines)
