"""The lines that describe the data and the training before it begins, and then its result."""

from collections.abc import Mapping
from pathlib import Path

from torch import nn
from torch.optim import Optimizer

from feedline.addresses import shown
from feedline.config.schema import Config, ModelConfig
from feedline.data.loading.data import Data
from feedline.errors import counted, listing
from feedline.plugins.references import name_of
from feedline.reporting.tables import class_table, text_lines
from feedline.runs.format.result import Result
from feedline.tasks.base import Task
from feedline.tasks.review import Table

#: Each line has a title and a text.
Lines = list[tuple[str, str]]
#: The terminal lists all classes up to the first number, and of more only the weakest few.
_MOST_CLASSES, _WEAKEST_CLASSES = 10, 5
_MOST_SCORES = 4
_NAME_KEYS = ("name", "text_name")


def aligned(lines: Lines) -> str:
    return "\n".join(f"{title:<11} {text}" for title, text in lines)


def describe_data(data: Data) -> Lines:
    config, target = data.source.opened.config, data.target
    counts = [f"{count:,} {split}" for split, count in data.samples.items() if count]
    samples = ", ".join(counts)
    if config.limit:
        samples += f" (dataset.limit={config.limit})"
    lines = [
        ("Data", f"{config.format}, {shown(config.path)}" if config.path else config.format),
        ("Samples", samples),
        ("Split", _describe_split(data)),
    ]
    if target:
        lines.append(("Task", f"{data.spec.task} of {target.name}: {target.reason} (dataset.task)"))
    if data.splits.weights is not None:
        lines.append(("Weighted", f"by {config.weight}, in the loss and in the scores"))
    if data.classes:
        class_counts = zip(data.classes, data.spec.counts, strict=True)
        classes = [f"{name} ({count:,})" for name, count in class_counts]
        lines.append(("Classes", f"{len(classes):,}: {listing(classes, 10)}"))
    for model_input in data.inputs:
        lines += model_input.describe()
    lines.append(("Store", data.access.describe()))
    return lines + [("Note", note) for note in data.notes]


def _describe_split(data: Data) -> str:
    split = data.config.split
    if data.splits.by_column:
        return data.splits.by_column
    if "val" in data.source.parts:
        return "as the data comes"
    if not data.samples["val"]:
        return "none, so the last epoch counts as the best"
    if data.splits.view.is_ordered and split.folds:
        return f"fold {split.fold} of {split.folds} of a backtest: the rows before it train"
    if data.splits.view.is_ordered:
        return "the latest rows validate"
    if not split.shuffle:
        return "the last samples validate"
    if split.time:
        return f"the latest rows by {split.time} validate"
    facts = []
    if split.folds:
        facts.append(f"fold {split.fold} of {split.folds}")
    facts.append("stratified" if data.target and data.target.is_stratified else "random")
    if split.group:
        facts.append(f"each group of {split.group} on one side")
    return ", ".join([*facts, f"split.seed={split.seed}"])


def describe_training(
    config: Config,
    model: nn.Module,
    optimizer: Optimizer,
    about_weights: list[str],
    ranks: int,
    folder: Path,
) -> Lines:
    trainer, workers = config.trainer, int(config.loader.num_workers)
    device = [trainer.device, trainer.precision]
    device += [counted(int(trainer.threads), "thread"), counted(workers, "worker")]
    if ranks > 1:
        device.append(f"{ranks} ranks")
    return [
        ("Model", _describe_model(config.model, model)),
        *(("Weights", line) for line in about_weights),
        ("Training", _describe_recipe(config, optimizer)),
        ("Device", ", ".join(device)),
        ("Run folder", str(folder)),
    ]


def _describe_model(config: ModelConfig, model: nn.Module) -> str:
    facts = [config.family]
    if names := [str(config.options[key]) for key in _NAME_KEYS if config.options.get(key)]:
        facts.append(" and ".join(dict.fromkeys(names)))
    elif (factory := config.options.get("factory")) is not None:
        facts.append(name_of(factory))
    if config.options.get("pairs") == "together":
        facts.append("both texts in one pass")
    size = sum(parameter.numel() for parameter in model.parameters())
    return ", ".join([*facts, f"{size:,} parameters"])


def _describe_recipe(config: Config, optimizer: Optimizer) -> str:
    trainer = config.trainer
    epochs = counted(int(trainer.max_epochs), "epoch")
    facts = [
        f"up to {epochs}" if trainer.early_stopping else epochs,
        f"batches of {config.loader.batch_size}",
        f"{type(optimizer).__name__} at {optimizer.param_groups[0]['initial_lr']:g}",
        config.scheduler.name,
    ]
    extras = {
        "label smoothing": trainer.label_smoothing,
        "Dice loss": trainer.dice,
        "MixUp": config.augment.mixup,
        "CutMix": config.augment.cutmix,
        "averaged weights": trainer.average_weights,
    }
    facts += [f"{title} {value}" for title, value in extras.items() if value]
    if trainer.balance != "none":
        facts.append(f"balanced by {trainer.balance}")
    if trainer.calibrate and config.split.val:
        facts.append("calibrated")
    return ", ".join(facts)


def describe_result(result: Result, task: Task) -> list[str]:
    lines = []
    baseline = f"Baseline ({result.baseline_answer})"
    if scores := scores_text(result.metrics, "val_"):
        lines.append(f"Best: epoch {result.best_epoch}  {scores}")
    if scores := scores_text(_without_missing_loss(result.baseline), "val_"):
        lines.append(f"{baseline}  {scores}")
    if scores := scores_text(result.metrics, "test_"):
        lines.append(f"Test, with the {'refitted' if result.refit else 'best'} weights  {scores}")
    if scores := scores_text(_without_missing_loss(result.test_baseline), "test_"):
        lines.append(f"{baseline}  {scores}")
    if decisions := describe_decisions(result, task):
        lines.append(decisions)
    return lines + describe_inputs(result) + describe_classes(result)


def describe_inputs(result: Result) -> list[str]:
    """How much each input of a fused model adds."""
    if not result.without_input:
        return []
    names = [name for name in next(iter(result.without_input.values())) if name != "val_loss"]
    names = names[:_MOST_SCORES]
    rows: list[list[str | float | None]] = [
        [f"without {field}", *(scores[name] for name in names)]
        for field, scores in result.without_input.items()
    ]
    rows.insert(0, ["with all", *(result.with_all_inputs.get(name) for name in names)])
    table = Table("", ["", *names], rows)
    scored_on = "as the mean of the folds' validations" if result.folds else "on validation"
    lines = [f"  {line}" for line in text_lines(table, len(rows))]
    return [f"What each input adds, {scored_on}:", *lines]


def describe_classes(result: Result) -> list[str]:
    count = len(result.per_class)
    if not count:
        return []
    scored_on = "out of fold" if result.folds else "on validation"
    title, shown = f"By class, {scored_on}:", count
    if count > _MOST_CLASSES:
        shown = _WEAKEST_CLASSES
        title = f"The {shown} weakest of {count:,} classes, {scored_on}:"
    return [title, *(f"  {line}" for line in text_lines(class_table(result.per_class), shown))]


def _without_missing_loss(scores: Mapping[str, float | None]) -> dict[str, float | None]:
    """A baseline has no loss if that needs what only the model returns."""
    return {
        name: value
        for name, value in scores.items()
        if value is not None or name not in ("val_loss", "test_loss")
    }


def describe_decisions(result: Result, task: Task) -> str | None:
    positive, threshold = result.positive, result.threshold
    if threshold is None:
        return None if positive is None else f"The positive class is {positive}."
    if positive is None:
        return task.about_threshold.format(threshold)
    return f"The positive class is {positive}, predicted above a probability of {threshold:.4g}."


def scores_text(values: Mapping[str, float | None], *prefixes: str) -> str:
    return "  ".join(
        f"{name} undefined" if value is None else f"{name} {value:#.4g}"
        for name, value in values.items()
        if name.startswith(prefixes)
    )
