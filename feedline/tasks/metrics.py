"""Metrics, each over the whole validation set: `metric(outputs, targets)`."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

Metric = Callable[[Tensor, Tensor], Any]


def accuracy(scores: Tensor, targets: Tensor) -> Tensor:
    """Of several labels, all must be right."""
    if targets.ndim > 1:
        return ((scores > 0) == targets).all(1).double().mean()
    return (scores.argmax(1) == targets).double().mean()


def class_scores(scores: Tensor, targets: Tensor) -> dict[str, Tensor]:
    """For each class: precision, recall, F1 and its number of samples. NaN where undefined."""
    if targets.ndim > 1:
        flags = ((scores > 0) * targets, scores > 0, targets)
        hits, said, true = (one.double().sum(0) for one in flags)
    else:
        hits, said, true = _tallies(scores.argmax(1), targets, scores.shape[1])
    return {
        "precision": hits / said,
        "recall": hits / true,
        "f1": 2 * hits / (said + true),
        "samples": true,
    }


def _tallies(predicted: Tensor, targets: Tensor, classes: int) -> Tensor:
    """For each class, how often it is right, is said, and is true."""
    found = (targets[predicted == targets], predicted, targets)
    return torch.stack([torch.bincount(labels, minlength=classes) for labels in found]).double()


def f1(scores: Tensor, targets: Tensor) -> Tensor:
    """The mean over the classes that occur or are predicted."""
    return class_scores(scores, targets)["f1"].nanmean()


def balanced_accuracy(scores: Tensor, targets: Tensor) -> Tensor:
    return class_scores(scores, targets)["recall"].nanmean()


def auc(scores: Tensor, targets: Tensor) -> Tensor:
    """The area under the ROC curve: each class against the rest, and then the mean."""
    has_several = targets.ndim > 1
    chances, areas = scores if has_several else scores.double().log_softmax(1), []
    for label in range(int(scores.shape[1] == 2 and not has_several), scores.shape[1]):
        is_positive = targets[:, label] > 0 if has_several else targets == label
        _, group, ties = chances[:, label].unique(return_inverse=True, return_counts=True)
        ranks = (ties.cumsum(0).double() - (ties - 1) / 2)[group]
        count = is_positive.sum().double()
        areas.append(
            (ranks[is_positive].sum() - count * (count + 1) / 2) / (count * (len(targets) - count))
        )
    return torch.stack(areas).nanmean()


def rmse(predictions: Tensor, targets: Tensor) -> Tensor:
    return (predictions.double() - targets).square().mean(0).sqrt().mean()


def mae(predictions: Tensor, targets: Tensor) -> Tensor:
    return (predictions.double() - targets).abs().mean()


def r2(predictions: Tensor, targets: Tensor) -> Tensor:
    error = (predictions.double() - targets).square().mean(0)
    return (1 - error / targets.double().var(0, correction=0)).mean()


def distance(points: Tensor, targets: Tensor) -> Tensor:
    return (points.double() - targets).norm(dim=-1).mean()


def pixel_scores(predicted: Tensor, targets: Tensor, classes: int = 0) -> dict[str, Tensor]:
    """For each class: intersection over union, and its pixels. Ignored ones count nowhere."""
    classes = classes or int(max(predicted.max(), targets.max())) + 1
    hits, said, true = torch.stack(
        [
            _tallies(some[theirs >= 0].long(), theirs[theirs >= 0].long(), classes)
            for some, theirs in zip(predicted.split(64), targets.split(64), strict=True)
        ]
    ).sum(0)
    return {"iou": hits / (said + true - hits), "recall": hits / true, "pixels": true}


def miou(predicted: Tensor, targets: Tensor) -> Tensor:
    """The mean over the classes that occur or are predicted."""
    return pixel_scores(predicted, targets)["iou"].nanmean()


def pixel_accuracy(predicted: Tensor, targets: Tensor) -> Tensor:
    return (predicted == targets).count_nonzero().double() / (targets >= 0).count_nonzero()


def adapted(function: Callable[..., Any], for_scikit_learn: Callable[..., Any]) -> Metric:
    """A user's metric, called as its own library expects."""
    if hasattr(function, "compute") and hasattr(function, "reset"):
        return partial(_stateful, function)
    try:
        names = list(inspect.signature(function).parameters)
    except ValueError:
        names = []
    if names[:1] not in (["y_true"], ["y1"]):
        return function
    wants_chances = any(word in "".join(names[1:2]) for word in ("score", "prob"))

    def as_scikit_learn(outputs: Tensor, targets: Tensor) -> Any:
        outputs, targets = for_scikit_learn(outputs, targets, wants_chances)
        return function(targets.numpy(), outputs.numpy())

    return as_scikit_learn


def _stateful(metric: Any, outputs: Tensor, targets: Tensor) -> Any:
    metric.reset()
    metric.update(outputs, targets)
    return metric.compute()
