"""Metrics, each over the whole validation set: `metric(outputs, targets)`."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

Metric = Callable[[Tensor, Tensor], Any]


def accuracy(scores: Tensor, targets: Tensor) -> Tensor:
    return (scores.argmax(1) == targets).double().mean()


def class_scores(scores: Tensor, targets: Tensor) -> dict[str, Tensor]:
    """For each class: precision, recall, F1 and its number of samples. NaN where undefined."""
    predicted, classes = scores.argmax(1), scores.shape[1]
    hits, said, true = (
        torch.bincount(labels, minlength=classes).double()
        for labels in (targets[predicted == targets], predicted, targets)
    )
    return {
        "precision": hits / said,
        "recall": hits / true,
        "f1": 2 * hits / (said + true),
        "samples": true,
    }


def f1(scores: Tensor, targets: Tensor) -> Tensor:
    """The mean over the classes that occur or are predicted."""
    return class_scores(scores, targets)["f1"].nanmean()


def balanced_accuracy(scores: Tensor, targets: Tensor) -> Tensor:
    return class_scores(scores, targets)["recall"].nanmean()


def auc(scores: Tensor, targets: Tensor) -> Tensor:
    """The area under the ROC curve: each class against the rest, and then the mean."""
    chances, areas = scores.double().log_softmax(1), []
    for label in [1] if scores.shape[1] == 2 else range(scores.shape[1]):
        is_positive = targets == label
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


def adapted(function: Callable[..., Any], *, is_classification: bool) -> Metric:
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
        if is_classification and wants_chances:
            outputs = outputs.double().softmax(1)
            outputs = outputs[:, 1] if outputs.shape[1] == 2 else outputs
        elif is_classification:
            outputs = outputs.argmax(1)
        return function(targets.numpy(), outputs.numpy())

    return as_scikit_learn


def _stateful(metric: Any, outputs: Tensor, targets: Tensor) -> Any:
    metric.reset()
    metric.update(outputs, targets)
    return metric.compute()
